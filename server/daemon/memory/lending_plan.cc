#include "server/daemon/memory/lending_plan.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <tuple>
#include <utility>

#include "server/daemon/memory/queue_plan.h"

namespace gpukeeper {
namespace {

using Outcome = WaitVerdict::Kind;

constexpr std::chrono::minutes kMaxMutualWait{5};

uint64_t LeasedBytes(const MemorySnapshot& snapshot, const ProcessKey& process) {
  uint64_t bytes = 0;
  for (const LeaseRecord& lease : snapshot.leases)
    bytes += lease.members.contains(process) ? lease.size_bytes : 0;
  return bytes;
}

bool MayBorrowFrom(const Demand& demand, const JobFacts& job) {
  const bool is_fair =
      demand.can_sleep || demand.takes_back || (demand.is_owed && job.has_borrowed);
  return job.priority < demand.priority || (job.priority == demand.priority && is_fair);
}

// A lender that waits for its memory cannot be suspended. So a lease lends only if the other
// lenders could get theirs back without it, or two could wait for each other.
bool CanOthersBeRepaid(const MemorySnapshot& snapshot, const LendingFacts& facts,
                       const LeaseRecord& candidate) {
  uint64_t owed = 0;
  std::set<ProcessKey> lenders = candidate.members;
  for (const LeaseRecord& lease : snapshot.leases) {
    if (lease.lent_bytes == 0 || lease.id == candidate.id || lease.members.empty()) continue;
    owed += lease.lent_bytes;
    lenders.insert_range(lease.members);
  }
  if (owed == 0) return true;
  MemorySnapshot emptied = snapshot;
  for (const JobFacts& job : facts.jobs) {
    if (job.can_sleep && !lenders.contains(job.process)) emptied.Suspend(job.process);
  }
  return owed <= emptied.Available();
}

// `idle` is in the order of the result.
std::vector<PreemptionSources::Lender> FindLenders(const MemorySnapshot& snapshot,
                                                   const LendingFacts& facts, const Demand& demand,
                                                   const std::vector<JobFacts>& idle) {
  std::vector<PreemptionSources::Lender> lenders;
  for (const LeaseRecord& lease : snapshot.leases) {
    const bool may_borrow = demand.kind == Demand::Kind::kLease
                                ? lease.priority <= demand.priority
                                : MayBorrowFrom(demand, {.priority = lease.priority});
    if (facts.vacant.contains(lease.id) && may_borrow)
      lenders.push_back({lease.id, lease.holder.process.value_or(ProcessKey())});
  }
  for (const JobFacts& job : idle) {
    for (const LeaseRecord& lease : snapshot.leases) {
      if (!lease.members.contains(job.process) || !facts.enforced.contains(lease.id) ||
          !MayBorrowFrom(demand, job) ||
          std::ranges::contains(lenders, lease.id, &PreemptionSources::Lender::lease_id))
        continue;
      PreemptionSources::Lender lender{lease.id, job.process};
      const bool all_allow = std::ranges::all_of(lease.members, [&](const ProcessKey& member) {
        const auto its = std::ranges::find(idle, member, &JobFacts::process);
        if (its == idle.end()) return snapshot.Find(member) == nullptr;
        lender.caches.push_back({member, its->cached_bytes});
        return its->can_give;
      });
      if (all_allow && CanOthersBeRepaid(snapshot, facts, lease)) lenders.push_back(lender);
    }
  }
  return lenders;
}

// Gives the verdict its plan, if there is one at that time.
bool FindPlan(const MemorySnapshot& snapshot, const LendingFacts& facts, Clock::time_point time,
              WaitVerdict& verdict) {
  verdict.sources = FindLendingSources(snapshot, facts, verdict.wait.demand, time);
  const auto plan = PlanPreemption(snapshot, verdict.wait.demand, verdict.sources);
  verdict.plan = plan.value_or(std::vector<PlannedStep>());
  return plan.has_value();
}

// As if it were alone. Without `may_take_turn`, an earlier one has the next turn.
WaitVerdict Judge(const MemorySnapshot& snapshot, const LendingFacts& facts, const RoomWait& wait,
                  Clock::time_point now, bool may_take_turn) {
  WaitVerdict verdict{wait, Outcome::kServe};
  if (FindPlan(snapshot, facts, may_take_turn ? now : Clock::time_point::min(), verdict))
    return verdict;
  verdict.kind = FindPlan(snapshot, facts, Clock::time_point::max(), verdict) ? Outcome::kAwaitTurn
                                                                              : Outcome::kNoPlan;
  verdict.until = now;
  for (const PlannedStep& planned : verdict.plan) {
    if (planned.cause == Cause::kTurn)
      verdict.until = std::max(
          verdict.until,
          std::ranges::find(facts.jobs, planned.step.process, &JobFacts::process)->turn_end);
  }
  return verdict;
}

// A sleeper gets room for its caches and for the restore's overhead too, if that can be had at all.
// One that woke into less would grow beside a job that is growing, and each would wait for the
// other.
WaitVerdict JudgeAmply(const MemorySnapshot& snapshot, const LendingFacts& facts,
                       const RoomWait& wait, Clock::time_point now, bool may_take_turn) {
  const GpuProcess* sleeper = snapshot.Find(wait.demand.process);
  if (wait.demand.kind == Demand::Kind::kWake && sleeper != nullptr) {
    const uint64_t counted = std::max(sleeper->bytes, LeasedBytes(snapshot, wait.demand.process));
    const uint64_t overhead = counted == sleeper->bytes ? kRestoreOverhead : 0;
    for (const uint64_t more :
         std::set{overhead + SaturatingSubtract(wait.former_bytes, counted), overhead} |
             std::views::reverse) {
      RoomWait ample = wait;
      ample.demand.bytes = more;
      WaitVerdict verdict = Judge(snapshot, facts, ample, now, may_take_turn);
      if (verdict.kind != Outcome::kNoPlan || more == 0) return verdict;
    }
  }
  return Judge(snapshot, facts, wait, now, may_take_turn);
}

// Whether it would have a plan if these processes ended.
bool WouldBeCuredBy(MemorySnapshot snapshot, const LendingFacts& facts, WaitVerdict verdict,
                    const std::set<ProcessKey>& ended) {
  for (const ProcessKey& process : ended) {
    if (process != verdict.wait.demand.process) snapshot.Suspend(process);
  }
  return !ended.empty() && FindPlan(snapshot, facts, Clock::time_point::max(), verdict);
}

// Whether it would fit on a GPU that had only these processes, and their leases.
bool FitsBeside(const MemorySnapshot& snapshot, const Demand& demand,
                const std::set<ProcessKey>& staying) {
  MemorySnapshot emptied{.memory = snapshot.memory};
  emptied.memory.free_bytes += snapshot.memory.used_bytes;
  for (const GpuProcess& gpu_process : snapshot.gpu_processes) {
    if (!staying.contains(gpu_process.ancestry.key) ||
        gpu_process.presence != GpuProcess::Presence::kRunning)
      continue;
    emptied.gpu_processes.push_back(gpu_process);
    emptied.memory.free_bytes = SaturatingSubtract(emptied.memory.free_bytes, gpu_process.bytes);
  }
  for (const LeaseRecord& lease : snapshot.leases) {
    if (std::ranges::any_of(
            staying, [&](const ProcessKey& process) { return lease.members.contains(process); }))
      emptied.leases.push_back(lease);
  }
  return demand.In(emptied).shortfall_bytes == 0;
}

// `allocations` is in the queue's order. One that waits cannot be suspended, and keeps its memory.
void RefuseImpatient(const MemorySnapshot& snapshot, const LendingFacts& facts,
                     const std::vector<WaitVerdict*>& allocations, Clock::time_point now) {
  std::set<ProcessKey> served;
  for (const WaitVerdict* verdict : allocations) {
    if (verdict->kind <= Outcome::kBehind) served.insert(verdict->wait.demand.process);
  }
  std::set<ProcessKey> refused;
  for (WaitVerdict* verdict : allocations | std::views::reverse) {
    const RoomWait& wait = verdict->wait;
    if (verdict->kind != Outcome::kNoPlan) continue;
    if (!wait.is_guaranteed && !FitsBeside(snapshot, wait.demand, {wait.demand.process})) {
      verdict->kind = Outcome::kRefuse;
    } else if (wait.is_patient) {
      continue;
    } else if (wait.grace_end > now ||
               (!wait.grace_end && WouldBeCuredBy(snapshot, facts, *verdict, refused))) {
      verdict->kind = Outcome::kGrace;
    } else {
      verdict->kind =
          WouldBeCuredBy(snapshot, facts, *verdict, served) ? Outcome::kBehind : Outcome::kRefuse;
    }
    if (verdict->kind == Outcome::kRefuse) refused.insert(wait.demand.process);
  }
}

// They surely wait for each other if none would fit even without all other jobs. If others' memory
// would do, they first wait a while for those to end.
void BreakDeadlock(const MemorySnapshot& snapshot, const LendingFacts& facts,
                   const std::vector<WaitVerdict*>& allocations, Clock::time_point now) {
  std::set<ProcessKey> waiting;
  Clock::time_point since = Clock::time_point::min();
  for (const WaitVerdict* verdict : allocations) {
    if (verdict->kind != Outcome::kNoPlan) return;
    waiting.insert(verdict->wait.demand.process);
    since = std::max(since, verdict->wait.since);
  }
  if (waiting.size() < 2) return;
  // The last of those that are owed the least.
  const auto last_first = allocations | std::views::reverse;
  WaitVerdict* loser = *std::ranges::min_element(last_first, {}, [](const WaitVerdict* verdict) {
    return std::pair(verdict->wait.is_guaranteed, verdict->wait.demand.is_owed);
  });
  const bool is_sure = std::ranges::none_of(allocations, [&](const WaitVerdict* verdict) {
    return FitsBeside(snapshot, verdict->wait.demand, waiting);
  });
  const bool is_overdue = now >= since + kMaxMutualWait && !loser->wait.is_guaranteed &&
                          std::ranges::any_of(allocations, [&](const WaitVerdict* verdict) {
                            return WouldBeCuredBy(snapshot, facts, *verdict, waiting);
                          });
  if (is_sure || is_overdue) loser->kind = Outcome::kDeadlock;
}

}  // namespace

PreemptionSources FindLendingSources(const MemorySnapshot& snapshot, const LendingFacts& facts,
                                     const Demand& demand, Clock::time_point now) {
  std::vector<JobFacts> idle = facts.jobs;
  std::erase_if(idle, [](const JobFacts& job) { return !job.idle_since; });
  std::ranges::stable_sort(idle, {}, &JobFacts::idle_since);

  const auto may_suspend = [&](const JobFacts& job) {
    return job.can_sleep && (!job.has_just_failed || now == Clock::time_point::max()) &&
           MayBorrowFrom(demand, job);
  };
  PreemptionSources sources{.lenders = FindLenders(snapshot, facts, demand, idle)};
  for (const JobFacts& job : idle) {
    if (job.can_give && job.cached_bytes + job.pool_bytes > 0)
      sources.reclaimable.push_back({job.process, job.cached_bytes, job.pool_bytes, Cause::kIdle});
    if (may_suspend(job))
      sources.victims.push_back({job.process, job.cached_bytes, job.priority, Cause::kIdle});
  }
  for (const JobFacts& job : facts.jobs) {
    if (job.idle_since || !may_suspend(job)) continue;
    const bool takes_turns = demand.is_owed || (demand.kind == Demand::Kind::kAllocation &&
                                                LeasedBytes(snapshot, job.process) == 0);
    if (job.priority < demand.priority) {
      sources.lower.push_back({job.process, 0, job.priority, Cause::kPriority});
    } else if (takes_turns && job.turn_end <= now) {
      sources.lower.push_back({job.process, 0, job.priority, Cause::kTurn});
    }
  }
  return sources;
}

std::vector<WaitVerdict> DecideWaits(const MemorySnapshot& snapshot, const LendingFacts& facts,
                                     std::vector<RoomWait> waits, Clock::time_point now) {
  std::ranges::sort(waits, {}, [](const RoomWait& wait) {
    return std::tuple(-wait.demand.priority, wait.since, wait.id);
  });
  std::vector<WaitVerdict> verdicts;
  verdicts.reserve(waits.size());
  std::vector<WaitVerdict*> allocations;
  bool has_served = false;
  bool is_turn_promised = false;
  bool may_pass = true;
  for (const RoomWait& wait : waits) {
    WaitVerdict& verdict =
        verdicts.emplace_back(JudgeAmply(snapshot, facts, wait, now, !is_turn_promised));
    const bool wakes = wait.demand.kind == Demand::Kind::kWake;
    if (!wakes) allocations.push_back(&verdict);
    // A job that runs is never held back for a sleeper, which may be waiting for it to go on.
    if (verdict.kind == Outcome::kServe &&
        ((wakes && !may_pass) || std::exchange(has_served, true)))
      verdict.kind = Outcome::kBehind;
    if (verdict.kind != Outcome::kAwaitTurn) continue;
    is_turn_promised = true;
    may_pass &= wait.times_passed < kMaxTimesPassed;
  }
  RefuseImpatient(snapshot, facts, allocations, now);
  BreakDeadlock(snapshot, facts, allocations, now);
  return verdicts;
}

}  // namespace gpukeeper
