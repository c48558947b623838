#ifndef GPUKEEPER_SERVER_DAEMON_API_CONVERT_LEASES_H_
#define GPUKEEPER_SERVER_DAEMON_API_CONVERT_LEASES_H_

#include <string>

#include "gpukeeper/v1/lease_service.pb.h"
#include "server/daemon/memory/lease_resizer.h"
#include "server/daemon/store/record_types.h"

namespace gpukeeper {

// Without the token, the expiry and the use, which the record alone does not give to everyone.
v1::Lease ToProto(const LeaseRecord& lease);

// The process is as the caller named it, perhaps without its start.
Result<Holder> FromProto(const v1::Holder& holder);

Result<LeaseResizer::Request> FromProto(const LeaseRecord& lease,
                                        const v1::UpdateLeaseRequest& request);

// Leaves the ids and the devices for the caller.
Result<LeaseRequest> FromProto(const v1::Lease& lease,
                               const google::protobuf::RepeatedPtrField<std::string>& may_suspend);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_CONVERT_LEASES_H_
