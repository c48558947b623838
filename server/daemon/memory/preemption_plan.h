#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_PREEMPTION_PLAN_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_PREEMPTION_PLAN_H_

#include <optional>
#include <vector>

#include "server/daemon/memory/snapshot.h"

namespace gpukeeper {

// Where room could come from on one GPU.
struct PreemptionSources {
  struct ReclaimSource {
    ProcessKey process;
    // What it gives if it is asked for all its caches. 0 if it must not be.
    uint64_t cached_bytes = 0;
    // What is cached in its driver pools, of which a part can be taken.
    uint64_t pool_bytes = 0;
  };
  struct Victim {
    ProcessKey process;
    uint64_t cached_bytes = 0;
    int32_t priority = 0;
  };

  std::vector<ReclaimSource> reclaimable;
  // In the caller's order.
  std::vector<Victim> victims;
  // Those of a lower priority, in any order. The fewest are taken, and of those the lowest.
  std::vector<Victim> lower;
};

struct PlannedStep {
  RoomStep step;
  // For a reclaim: only trim pools, by that much.
  bool trims = false;

  bool operator==(const PlannedStep&) const = default;
};

// The least that makes room for a lease, reclaims first, or nothing if all would not suffice. It
// spares the lease's own holder and what lies within others' leases, and suspends nobody who would
// lack the room to come back should the lease fail.
std::optional<std::vector<PlannedStep>> PlanPreemption(const MemorySnapshot& snapshot,
                                                       const LeaseRecord& lease,
                                                       PreemptionSources sources);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_PREEMPTION_PLAN_H_
