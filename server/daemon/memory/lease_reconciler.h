#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_RECONCILER_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_RECONCILER_H_

#include <map>
#include <optional>
#include <set>
#include <string>

#include "server/daemon/memory/admission.h"
#include "server/daemon/memory/enforcement.h"
#include "server/daemon/memory/holders.h"
#include "server/daemon/memory/lease_queue.h"
#include "server/daemon/runtime/single_flight.h"

namespace gpukeeper {

// Follows leases through time: expires them, finds their holders, holds them again after a restart,
// and fails those whose device or room is gone.
class LeaseReconciler {
 public:
  LeaseReconciler(Loop& loop, const TimeSource& time, Records& records, const Inventory& inventory,
                  ProcReader& proc, Admission& admission, Holds& holds, LeaseTable& table,
                  HolderFinder& holders, LeaseQueue& queue, Clock::duration unclaimed_timeout);

  // Never ends.
  Async<> Run();

 private:
  // What was last seen of a GPU. Reconcile costs as much as there are processes and agents, so
  // cheap readings decide when it runs.
  struct Observed {
    nvml::Memory memory;
    // Listed after `memory` was read.
    std::set<int> pids;
    // Whether the memory has changed since the last Reconcile.
    bool changed = false;
    uint64_t journal_version = 0;
    // Unless a new process appears, the next Reconcile is between these two.
    Clock::time_point earliest_next;
    Clock::time_point latest_next;
  };

  Deadline NextRound() const;
  asio::awaitable<void> Expire();
  asio::awaitable<void> ExpireQueued();
  // Of the pods and Slurm jobs whose leases' TTLs have run out at `now`, those that may still have
  // a process.
  asio::awaitable<std::set<std::string>> FindLivingJobs(Clock::time_point now);
  // For a lease none of whose processes lives.
  bool IsForgotten(const LeaseRecord& lease) const;
  Async<> ReconcileIfChanged(std::string gpu);
  // Returns whether a process has appeared.
  Async<bool> Observe(const std::string& gpu, Observed& observed) const;
  Async<> Reconcile(const std::string& gpu, Observed& observed);
  void FailAllOn(const std::string& gpu, const Error& why);
  // For a claimed lease none of whose processes runs, and so none keeps its hold.
  // For a lease whose memory was taken while the daemon was down.
  void HandleShortage(const LeaseRecord& lease, const Error& shortage);
  bool NeedsUpkeep(const LeaseRecord& lease) const;
  Async<> KeepUp(LeaseRecord lease);
  Async<> HoldAgain(LeaseRecord lease);
  Async<> ReserveAgain(std::string gpu);

  const TimeSource* time_;
  Records* records_;
  const Inventory* inventory_;
  ProcReader* proc_;
  Admission* admission_;
  Holds* holds_;
  LeaseTable* table_;
  HolderFinder* holders_;
  LeaseQueue* queue_;
  // While others wait, a user's lease lasts this long at most after its last renewal or process.
  Clock::duration unclaimed_timeout_;
  // Each GPU apart, so that one that hangs delays no other.
  SingleFlight<void, std::string> reconciling_;
  std::map<std::string, Observed> observed_;
  // By Holder::JobKey, from the last search of /proc, which is repeated only when one has ended.
  std::map<std::string, ProcessKey> job_processes_;
  // Rises with each change of a lease or a suspension.
  uint64_t journal_version_ = 1;
  Cleanup hear_journal_;
  EnforcementMonitor monitor_{*holds_, *table_};
  Clock::time_point next_hold_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_RECONCILER_H_
