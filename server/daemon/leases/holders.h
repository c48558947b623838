#ifndef GPUKEEPER_SERVER_DAEMON_LEASES_HOLDERS_H_
#define GPUKEEPER_SERVER_DAEMON_LEASES_HOLDERS_H_

#include <memory>
#include <string>

#include "server/daemon/leases/lease_book.h"

namespace gpukeeper {

// Finding the processes of leases' holders. Each one that is found becomes a member, and ends the
// hold.

// Among a room's tenants and the processes with an agent. Returns once the holds are released.
asio::awaitable<void> MeetHolders(const Facilities& node, LeaseBook& book, const Room& room);

// For an agent that has just connected, while its workload's cuInit waits.
Async<> MeetAgent(const Facilities& node, LeaseBook& book, std::shared_ptr<Agent> agent);

// As ClaimLease. The holder's process has its start.
Async<> ClaimFor(const Facilities& node, LeaseBook& book, std::string id, Holder holder,
                 Deadline deadline);

// Fails with kLeaseFailed and the cause for a FAILED lease.
Result<> CheckNotFailed(const LeaseRecord& lease);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_LEASES_HOLDERS_H_
