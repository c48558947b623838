#include "server/daemon/memory/preemption_plan.h"

#include <algorithm>
#include <cstddef>
#include <format>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "core/gate/kernel_device.h"
#include "server/daemon/memory/daemon_reservations.h"

namespace gpukeeper {
namespace {

using Victims = std::vector<PreemptionSources::Victim>;
using Plan = std::vector<PlannedStep>;

// A lender keeps this much, for what the driver takes beside allocations.
constexpr uint64_t kKeptByLender = 64 * kMiB;
// A job that grows in small steps then need not ask for each.
constexpr uint64_t kLoanStep = 256 * kMiB;

// How much more must be freed, given that the victims are suspended.
uint64_t Lack(const MemorySnapshot& snapshot, const Demand& demand, const Victims& victims) {
  MemorySnapshot suspended = snapshot;
  for (const auto& victim : victims) suspended.Suspend(victim.process);
  uint64_t lack = demand.In(std::move(suspended)).shortfall_bytes;
  if (demand.kind != Demand::Kind::kLease || victims.empty()) return lack;

  MemorySnapshot undone = snapshot;
  undone.kept_room = {};
  std::erase_if(undone.leases,
                [&](const LeaseRecord& other) { return other.id == demand.lease.id; });
  for (const auto& victim : victims) undone.Release(victim.process, victim.cached_bytes);
  for (const auto& victim : victims) {
    if (victim.cause == Cause::kIdle) continue;
    MemorySnapshot last_to_return = undone;
    last_to_return.Suspend(victim.process);
    lack = std::max(lack, last_to_return.ToResume(victim.process).shortfall_bytes);
  }
  return lack;
}

// The least that a source can give that covers `lack`, or else its most.
PlannedStep Offer(const MemorySnapshot& snapshot, const PreemptionSources::ReclaimSource& source,
                  uint64_t lack) {
  const uint64_t most = snapshot.AboveLease(source.process);
  const uint64_t wanted = RoundUp(lack, source.cause == Cause::kIdle ? kLoanStep : kPoolGrowthStep);
  const uint64_t trim =
      std::min({source.pool_bytes, most, wanted}) / kPoolGrowthStep * kPoolGrowthStep;
  const bool trims = trim >= lack || source.cached_bytes > most || source.cached_bytes < trim;
  return {{RoomStep::Kind::kReclaim, source.process, trims ? trim : source.cached_bytes},
          trims,
          source.cause};
}

// The smallest offer that suffices, or else the largest.
std::optional<PlannedStep> TakeCacheAboveLease(const MemorySnapshot& snapshot,
                                               PreemptionSources& sources, uint64_t lack) {
  const auto best = std::ranges::min_element(sources.reclaimable, {}, [&](const auto& source) {
    const uint64_t bytes = Offer(snapshot, source, lack).step.freed_bytes;
    return bytes >= lack ? std::pair(0, bytes) : std::pair(1, lack - bytes);
  });
  if (best == sources.reclaimable.end()) return std::nullopt;
  PlannedStep offer = Offer(snapshot, *best, lack);
  if (offer.step.freed_bytes == 0) return std::nullopt;
  sources.reclaimable.erase(best);
  for (auto& lender : sources.lenders) {
    for (auto& cache : lender.caches) {
      if (cache.process == offer.step.process)
        cache.cached_bytes = SaturatingSubtract(cache.cached_bytes, offer.step.freed_bytes);
    }
  }
  return offer;
}

// The unused part of a lease, or else a cache that makes more of one unused.
std::optional<PlannedStep> TakeFromLender(const MemorySnapshot& snapshot,
                                          PreemptionSources& sources, uint64_t lack) {
  if (sources.lenders.empty()) return std::nullopt;
  const std::map<std::string, uint64_t> use = snapshot.Use();
  for (const auto& lender : sources.lenders) {
    const LeaseRecord& lease =
        *std::ranges::find(snapshot.leases, lender.lease_id, &LeaseRecord::id);
    const uint64_t unused =
        SaturatingSubtract(lease.unlent_bytes(), use.at(lease.id) + kKeptByLender);
    if (unused < kPoolGrowthStep) continue;
    const uint64_t bytes =
        std::min(unused / kDevicePageBytes * kDevicePageBytes, RoundUp(lack, kLoanStep));
    return PlannedStep{
        {RoomStep::Kind::kLend, lender.process, bytes}, false, Cause::kIdle, lease.id};
  }
  for (auto& lender : sources.lenders) {
    for (auto& cache : lender.caches) {
      if (cache.cached_bytes == 0) continue;
      std::erase_if(sources.reclaimable,
                    [&](const auto& source) { return source.process == cache.process; });
      return PlannedStep{
          {RoomStep::Kind::kReclaim, cache.process, std::exchange(cache.cached_bytes, 0)},
          false,
          Cause::kIdle};
    }
  }
  return std::nullopt;
}

// Drops the caches of the processes that match, and the leases that they hold.
void Spare(const MemorySnapshot& snapshot, PreemptionSources& sources,
           const std::function<bool(const ProcessKey&)>& matches) {
  std::erase_if(sources.reclaimable, [&](const auto& source) { return matches(source.process); });
  std::erase_if(sources.lenders, [&](const auto& lender) {
    const auto lease = std::ranges::find(snapshot.leases, lender.lease_id, &LeaseRecord::id);
    return lease == snapshot.leases.end() ||
           std::ranges::any_of(lease->members, [&](const ProcessKey& member) {
             return snapshot.Find(member) != nullptr && matches(member);
           });
  });
}

std::optional<Plan> PlanAround(MemorySnapshot snapshot, const Demand& demand,
                               PreemptionSources sources, const Victims& victims) {
  Spare(snapshot, sources, [&](const ProcessKey& process) {
    return std::ranges::contains(victims, process, &PreemptionSources::Victim::process);
  });
  Plan plan;
  while (const uint64_t lack = Lack(snapshot, demand, victims)) {
    std::optional<PlannedStep> next = TakeCacheAboveLease(snapshot, sources, lack);
    if (!next) next = TakeFromLender(snapshot, sources, lack);
    if (!next) return std::nullopt;
    if (next->step.kind == RoomStep::Kind::kLend) {
      snapshot.Lend(next->lease_id, next->step.freed_bytes);
    } else {
      snapshot.Release(next->step.process, next->step.freed_bytes);
    }
    plan.push_back(*next);
  }
  for (const auto& victim : victims)
    plan.push_back(
        {{RoomStep::Kind::kSuspend, victim.process, snapshot.Find(victim.process)->bytes},
         false,
         victim.cause});
  return plan;
}

// Puts first the fewest that cover the shortfall. The rest follow, largest first.
Victims FewestFirst(const MemorySnapshot& snapshot, const Demand& demand, const Victims& victims) {
  struct Ranked {
    PreemptionSources::Victim victim;
    uint64_t gain_bytes;
    // Less is better.
    std::pair<int32_t, uint64_t> cost;
  };
  const uint64_t lack = demand.In(snapshot).shortfall_bytes;
  std::vector<Ranked> ranked;
  for (const auto& victim : victims) {
    MemorySnapshot suspended = snapshot;
    suspended.Suspend(victim.process);
    ranked.push_back({victim,
                      SaturatingSubtract(lack, demand.In(suspended).shortfall_bytes),
                      {victim.priority, snapshot.Find(victim.process)->bytes}});
  }
  std::ranges::stable_sort(ranked, std::greater(), &Ranked::gain_bytes);
  size_t needed = 0;
  uint64_t gained = 0;
  while (needed < ranked.size() && gained < lack) gained += ranked[needed++].gain_bytes;
  for (Ranked& chosen : ranked | std::views::take(needed)) {
    for (Ranked& spared : ranked | std::views::drop(needed)) {
      const uint64_t instead = gained - chosen.gain_bytes + spared.gain_bytes;
      if (instead < lack || spared.cost >= chosen.cost) continue;
      gained = instead;
      std::swap(chosen, spared);
    }
  }
  return ranked | std::views::transform(&Ranked::victim) | std::ranges::to<Victims>();
}

}  // namespace

Shortage Demand::In(MemorySnapshot snapshot) const {
  if (kind == Kind::kLease) return snapshot.ToGrant(lease);
  if (kind == Kind::kAllocation) return snapshot.ToAllocate(process, bytes, takes_back);
  snapshot.own_bytes += bytes;
  return snapshot.ToResume(process);
}

bool Demand::IsOwn(const GpuProcess& gpu_process) const {
  return kind == Kind::kLease ? gpu_process.ancestry.Holds(lease)
                              : gpu_process.ancestry.key == process;
}

std::string Demand::Who() const {
  return kind == Kind::kLease ? "lease " + lease.id : std::format("process {}", process.pid);
}

std::optional<Plan> PlanPreemption(const MemorySnapshot& snapshot, const Demand& demand,
                                   PreemptionSources sources) {
  const auto is_spared = [&](const ProcessKey& process) {
    const GpuProcess* gpu_process = snapshot.Find(process);
    return gpu_process == nullptr || gpu_process->presence != GpuProcess::Presence::kRunning ||
           demand.IsOwn(*gpu_process);
  };
  Spare(snapshot, sources, is_spared);
  std::erase_if(sources.lenders,
                [&](const auto& lender) { return lender.lease_id == demand.lease.id; });
  std::erase_if(sources.victims, [&](const auto& victim) { return is_spared(victim.process); });
  std::erase_if(sources.lower, [&](const auto& victim) {
    return is_spared(victim.process) || std::ranges::contains(sources.victims, victim.process,
                                                              &PreemptionSources::Victim::process);
  });
  if (!sources.lower.empty())
    sources.victims.append_range(FewestFirst(snapshot, demand, sources.lower));

  Victims chosen;
  std::optional<Plan> plan = PlanAround(snapshot, demand, sources, chosen);
  for (size_t next = 0; !plan && next < sources.victims.size(); ++next) {
    chosen.push_back(sources.victims[next]);
    plan = PlanAround(snapshot, demand, sources, chosen);
  }
  // The last one may have made earlier ones needless.
  for (size_t i = chosen.size(); plan && i-- > 0;) {
    Victims fewer = chosen;
    fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(i));
    if (std::optional<Plan> smaller = PlanAround(snapshot, demand, sources, fewer)) {
      plan = std::move(smaller);
      chosen = std::move(fewer);
    }
  }
  return plan;
}

}  // namespace gpukeeper
