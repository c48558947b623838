#ifndef GPUKEEPER_SERVER_DAEMON_JOBS_OWNERSHIP_H_
#define GPUKEEPER_SERVER_DAEMON_JOBS_OWNERSHIP_H_

#include "server/daemon/jobs/proc_reader.h"
#include "server/daemon/store/records.h"

namespace gpukeeper {

// A process belongs to the Unix user that runs it, and to the owner of each lease that it has
// joined. Fails with kNotOwner.
Result<> CheckOwns(const Owner& owner, const ProcessIdentity& process, const Records& records);
Result<> CheckOwns(const Owner& owner, const LeaseRecord& lease);

// The highest of its leases', or 0 without one.
int32_t PriorityOf(const ProcessKey& process, const Journal& journal);

// Reads the process and checks it. The result has its start time.
Async<ProcessKey> FindOwnedProcess(Owner owner, ProcessKey key, ProcReader& proc,
                                   const Records& records);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_JOBS_OWNERSHIP_H_
