#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_PREEMPTION_PLAN_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_PREEMPTION_PLAN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/daemon/memory/snapshot.h"

namespace gpukeeper {

// Who needs memory on one GPU.
struct Demand {
  enum class Kind { kLease, kAllocation, kWake };

  Shortage In(MemorySnapshot snapshot) const;
  // Whether the process is the one in need, or one of the lease's holder.
  bool IsOwn(const GpuProcess& gpu_process) const;
  // As in "lease train" or "process 42".
  std::string Who() const;

  Kind kind = Kind::kLease;
  // For kLease: a new one, or one as it is to grow.
  LeaseRecord lease;
  // For the other two: the process, and what it needs beyond its leases or its restore.
  ProcessKey process;
  uint64_t bytes = 0;
  // Whether an allocation needs back what its leases have lent.
  bool takes_back = false;
  int32_t priority = 0;
  // Whether it could be suspended in turn.
  bool can_sleep = false;
  // Whether it asks for what it has lent or leased.
  bool is_owed = false;
};

// What gives leave to take from a job.
enum class Cause {
  // The caller's may_reclaim or may_suspend.
  kAsked,
  kIdle,
  kPriority,
  // It has had its time slice.
  kTurn
};

// Where room could come from on one GPU.
struct PreemptionSources {
  struct ReclaimSource {
    ProcessKey process;
    // What it gives if it is asked for all its caches. 0 if it must not be.
    uint64_t cached_bytes = 0;
    // What is cached in its driver pools, of which a part can be taken.
    uint64_t pool_bytes = 0;
    Cause cause = Cause::kAsked;
  };
  // An idle lease, whose unused part and caches can be had.
  struct Lender {
    std::string lease_id;
    // One of its holder's, if it has any.
    ProcessKey process;
    std::vector<ReclaimSource> caches;
  };
  struct Victim {
    ProcessKey process;
    uint64_t cached_bytes = 0;
    int32_t priority = 0;
    Cause cause = Cause::kAsked;
  };

  bool empty() const {
    return reclaimable.empty() && victims.empty() && lower.empty() && lenders.empty();
  }

  std::vector<ReclaimSource> reclaimable;
  // Earlier ones are taken first.
  std::vector<Victim> victims;
  // Busy ones, in any order. The fewest are taken, and of those the lowest.
  std::vector<Victim> lower;
  // Earlier ones are taken first.
  std::vector<Lender> lenders;
};

struct PlannedStep {
  RoomStep step;
  // For a reclaim: only trim pools, by that much.
  bool trims = false;
  Cause cause = Cause::kAsked;
  // The lease that lends.
  std::string lease_id;

  bool operator==(const PlannedStep&) const = default;
};

// The least that makes room, or nothing if all would not suffice. Caches above leases come first,
// then what leases lend, then suspensions. A lease suspends no busy job that would lack the room to
// come back should the lease fail.
std::optional<std::vector<PlannedStep>> PlanPreemption(const MemorySnapshot& snapshot,
                                                       const Demand& demand,
                                                       PreemptionSources sources);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_PREEMPTION_PLAN_H_
