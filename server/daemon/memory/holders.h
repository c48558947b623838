#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_HOLDERS_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_HOLDERS_H_

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "server/daemon/jobs/agents.h"
#include "server/daemon/memory/lease_table.h"
#include "server/daemon/memory/snapshot.h"

namespace gpukeeper {

// Finds the processes of leases' holders. Each becomes a member of its lease, and claims it.
class HolderFinder {
 public:
  HolderFinder(Records& records, ProcReader& proc, const Agents& agents, LeaseTable& table)
      : records_(&records), proc_(&proc), agents_(&agents), table_(&table) {}

  // Looks among a GPU's processes and those with an agent. Returns once the holds are released.
  asio::awaitable<void> FindOn(const MemorySnapshot& snapshot);
  // For an agent that has just connected, while its workload's cuInit waits.
  Async<> OnAgent(std::shared_ptr<Agent> agent);
  // For one that asks for its leases, which this returns, oldest first. The pid is 0 if unknown.
  asio::awaitable<std::vector<LeaseRecord>> OnJoin(pid_t pid, std::set<std::string> tokens);
  // The processes whose agents show this token.
  std::set<ProcessKey> FindByToken(const std::string& token) const;
  // As ClaimLease. The holder's process has its start time.
  Async<> Claim(std::string id, Holder holder, Deadline deadline);

 private:
  struct Claimant {
    ProcessAncestry ancestry;
    std::set<std::string> tokens;
    bool has_gate = false;
  };

  asio::awaitable<std::vector<Claimant>> Trace(std::vector<std::shared_ptr<Agent>> agents);
  // Returns the leases that they hold, as they were before.
  asio::awaitable<std::vector<LeaseRecord>> AddMembers(std::string gpu,
                                                       std::vector<Claimant> claimants,
                                                       Deadline deadline);

  Records* records_;
  ProcReader* proc_;
  const Agents* agents_;
  LeaseTable* table_;
};

// Fails with kLeaseFailed and the cause for a FAILED lease.
Result<> CheckNotFailed(const LeaseRecord& lease);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_HOLDERS_H_
