#ifndef GPUKEEPER_SERVER_DAEMON_API_LEASE_VIEW_H_
#define GPUKEEPER_SERVER_DAEMON_API_LEASE_VIEW_H_

#include "gpukeeper/v1/lease_service.pb.h"
#include "server/daemon/memory/lease_queue.h"

namespace gpukeeper {

// Describes leases as the API shows them, from what the daemon knows without a reading.
class LeaseView {
 public:
  LeaseView(const Records& records, const Holds& holds, const LeaseTable& table,
            const LeaseQueue& queue)
      : records_(&records), holds_(&holds), table_(&table), queue_(&queue) {}

  // Without its token and used_bytes.
  v1::Lease Describe(const LeaseRecord& lease) const;
  // Those on a device, oldest first, and then those that wait for it. An empty `gpu` is all.
  std::vector<LeaseRecord> List(const std::string& gpu) const;

 private:
  const Records* records_;
  const Holds* holds_;
  const LeaseTable* table_;
  const LeaseQueue* queue_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_LEASE_VIEW_H_
