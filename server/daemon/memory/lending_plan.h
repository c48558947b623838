#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_LENDING_PLAN_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_LENDING_PLAN_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/daemon/memory/preemption_plan.h"
#include "server/daemon/runtime/async.h"

namespace gpukeeper {

// A running process with the agent, as far as its memory can be had.
struct JobFacts {
  ProcessKey process;
  // The highest of its leases', or 0 without one.
  int32_t priority = 0;
  // Absent unless it is idle.
  std::optional<Clock::time_point> idle_since;
  // Its two permissions. Neither holds while an allocation of its own waits.
  bool can_give = false;
  bool can_sleep = false;
  // As in ReclaimSource. They are read only of one that is idle.
  uint64_t cached_bytes = 0;
  uint64_t pool_bytes = 0;
  // Until then, only a higher priority can have it suspended while it is busy.
  Clock::time_point turn_end;
  // Its suspension has just failed for a passing cause, so it counts only for later plans.
  bool has_just_failed = false;
  // Whether room has been made for it, or for one of its leases.
  bool has_borrowed = false;
};

struct LendingFacts {
  std::vector<JobFacts> jobs;
  // By id: leases whose gates would make their holders wait for what they have lent.
  std::set<std::string> enforced;
  // By id: leases that have long been without a job, and are a user's or allow suspend. Any lease
  // may borrow from these.
  std::set<std::string> vacant;
};

// What a demand may take without a caller's leave. docs/lending.md has the rules. The largest
// `now` gives all that waiting can bring.
PreemptionSources FindLendingSources(const MemorySnapshot& snapshot, const LendingFacts& facts,
                                     const Demand& demand, Clock::time_point now);

// An allocation or a sleeper that waits for room.
struct RoomWait {
  uint64_t id = 0;
  Demand demand;
  Clock::time_point since;
  // Whether it waits on when there is no plan.
  bool is_patient = false;
  // Whether its lease promises that it does not fail.
  bool is_guaranteed = false;
  // How many later sleepers have been woken while it waited for its turn.
  uint32_t times_passed = 0;
  // Until then it is not refused, since memory may be about to come free. It gets one such grace.
  std::optional<Clock::time_point> grace_end;
  // For a sleeper that was busy: what it had with its caches, all of which it will use again.
  uint64_t former_bytes = 0;
};

struct WaitVerdict {
  enum class Kind {
    kServe,
    // Another is served first.
    kBehind,
    // It has a plan once `until` has come.
    kAwaitTurn,
    // It waits for jobs that cannot be made to give.
    kNoPlan,
    // It waits for what a refused job may free.
    kGrace,
    // It gets the driver's own answer.
    kRefuse,
    // It fails, since it waits only for jobs that wait themselves.
    kDeadlock
  };

  RoomWait wait;
  Kind kind = Kind::kNoPlan;
  // For kServe and kAwaitTurn.
  std::vector<PlannedStep> plan;
  PreemptionSources sources;
  Clock::time_point until;
};

// Decides on all that wait for one GPU, and returns them in the queue's order: by priority, then by
// age. At most one is served. Decide again after that.
std::vector<WaitVerdict> DecideWaits(const MemorySnapshot& snapshot, const LendingFacts& facts,
                                     std::vector<RoomWait> waits, Clock::time_point now);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_LENDING_PLAN_H_
