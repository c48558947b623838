#include "server/daemon/memory/preemption_plan.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "server/daemon/memory/daemon_reservations.h"

namespace gpukeeper {
namespace {

using ReclaimSources = std::vector<PreemptionSources::ReclaimSource>;
using Victims = std::vector<PreemptionSources::Victim>;
using Plan = std::vector<PlannedStep>;

// How much more must be freed, given that the victims are suspended.
uint64_t Lack(const MemorySnapshot& snapshot, const LeaseRecord& lease, const Victims& victims) {
  MemorySnapshot suspended = snapshot;
  MemorySnapshot undone = snapshot;
  std::erase_if(undone.leases, [&](const LeaseRecord& other) { return other.id == lease.id; });
  for (const auto& victim : victims) {
    suspended.Suspend(victim.process);
    undone.Release(victim.process, victim.cached_bytes);
  }
  uint64_t lack = suspended.ToGrant(lease).shortfall_bytes;
  for (const auto& victim : victims) {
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
  const uint64_t trim = std::min({source.pool_bytes, most, lack + kPoolGrowthStep - 1}) /
                        kPoolGrowthStep * kPoolGrowthStep;
  const bool trims = trim >= lack || source.cached_bytes > most || source.cached_bytes < trim;
  return {{RoomStep::Kind::kReclaim, source.process, trims ? trim : source.cached_bytes}, trims};
}

std::optional<Plan> PlanAround(MemorySnapshot snapshot, const LeaseRecord& lease,
                               ReclaimSources reclaimable, const Victims& victims) {
  std::erase_if(reclaimable, [&](const auto& source) {
    return std::ranges::contains(victims, source.process, &PreemptionSources::Victim::process);
  });
  Plan plan;
  while (const uint64_t lack = Lack(snapshot, lease, victims)) {
    if (reclaimable.empty()) return std::nullopt;
    // The smallest offer that suffices, or else the largest.
    const auto best = std::ranges::min_element(reclaimable, {}, [&](const auto& source) {
      const uint64_t bytes = Offer(snapshot, source, lack).step.freed_bytes;
      return bytes >= lack ? std::pair(0, bytes) : std::pair(1, lack - bytes);
    });
    const PlannedStep offer = Offer(snapshot, *best, lack);
    if (offer.step.freed_bytes == 0) return std::nullopt;
    snapshot.Release(best->process, offer.step.freed_bytes);
    plan.push_back(offer);
    reclaimable.erase(best);
  }
  for (const auto& victim : victims)
    plan.push_back(
        {{RoomStep::Kind::kSuspend, victim.process, snapshot.Find(victim.process)->bytes}});
  return plan;
}

// Puts first the fewest that cover the shortfall. The rest follow, largest first.
Victims FewestFirst(const MemorySnapshot& snapshot, const LeaseRecord& lease,
                    const Victims& victims) {
  struct Ranked {
    PreemptionSources::Victim victim;
    uint64_t gain_bytes;
    // Less is better.
    std::pair<int32_t, uint64_t> cost;
  };
  const uint64_t lack = snapshot.ToGrant(lease).shortfall_bytes;
  std::vector<Ranked> ranked;
  for (const auto& victim : victims) {
    MemorySnapshot suspended = snapshot;
    suspended.Suspend(victim.process);
    ranked.push_back({victim,
                      SaturatingSubtract(lack, suspended.ToGrant(lease).shortfall_bytes),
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

std::optional<Plan> PlanPreemption(const MemorySnapshot& snapshot, const LeaseRecord& lease,
                                   PreemptionSources sources) {
  const auto is_spared = [&](const auto& source) {
    const GpuProcess* gpu_process = snapshot.Find(source.process);
    return gpu_process == nullptr || gpu_process->presence != GpuProcess::Presence::kRunning ||
           gpu_process->ancestry.Holds(lease);
  };
  std::erase_if(sources.reclaimable, is_spared);
  std::erase_if(sources.victims, is_spared);
  std::erase_if(sources.lower, is_spared);
  if (!sources.lower.empty())
    sources.victims.append_range(FewestFirst(snapshot, lease, sources.lower));

  Victims chosen;
  std::optional<Plan> plan = PlanAround(snapshot, lease, sources.reclaimable, chosen);
  for (size_t next = 0; !plan && next < sources.victims.size(); ++next) {
    chosen.push_back(sources.victims[next]);
    plan = PlanAround(snapshot, lease, sources.reclaimable, chosen);
  }
  // The last one may have made earlier ones needless.
  for (size_t i = chosen.size(); plan && i-- > 0;) {
    Victims fewer = chosen;
    fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(i));
    if (std::optional<Plan> smaller = PlanAround(snapshot, lease, sources.reclaimable, fewer)) {
      plan = std::move(smaller);
      chosen = std::move(fewer);
    }
  }
  return plan;
}

}  // namespace gpukeeper
