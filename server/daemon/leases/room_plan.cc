#include "server/daemon/leases/room_plan.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

namespace gpukeeper {
namespace {

using Donors = std::vector<RoomSources::Donor>;
using Victims = std::vector<RoomSources::Victim>;
using Plan = std::vector<PlannedStep>;

// How much more must be freed, given that the victims are suspended.
uint64_t Lack(const Room& room, const LeaseRecord& lease, const Victims& victims) {
  Room suspended = room;
  Room undone = room;
  std::erase_if(undone.leases, [&](const LeaseRecord& other) { return other.id == lease.id; });
  for (const auto& victim : victims) {
    suspended.Suspend(victim.process);
    undone.Release(victim.process, victim.cached_bytes);
  }
  uint64_t lack = suspended.ToGrant(lease).shortfall_bytes;
  for (const auto& victim : victims) {
    Room last_to_return = undone;
    last_to_return.Suspend(victim.process);
    lack = std::max(lack, last_to_return.ToResume(victim.process).shortfall_bytes);
  }
  return lack;
}

// The least of a donor's that covers `lack`, or else the most that it can give.
PlannedStep Offer(const Room& room, const RoomSources::Donor& donor, uint64_t lack) {
  const uint64_t most = room.AboveLease(donor.process);
  const uint64_t trim =
      std::min({donor.pool_bytes, most, lack + kTrimStep - 1}) / kTrimStep * kTrimStep;
  const bool trims = trim >= lack || donor.cached_bytes > most || donor.cached_bytes < trim;
  return {{RoomStep::Kind::kReclaim, donor.process, trims ? trim : donor.cached_bytes}, trims};
}

std::optional<Plan> PlanAround(Room room, const LeaseRecord& lease, Donors donors,
                               const Victims& victims) {
  std::erase_if(donors, [&](const auto& donor) {
    return std::ranges::contains(victims, donor.process, &RoomSources::Victim::process);
  });
  Plan plan;
  while (const uint64_t lack = Lack(room, lease, victims)) {
    if (donors.empty()) return std::nullopt;
    // The smallest offer that suffices, or else the largest.
    const auto best = std::ranges::min_element(donors, {}, [&](const auto& donor) {
      const uint64_t bytes = Offer(room, donor, lack).step.freed_bytes;
      return bytes >= lack ? std::pair(0, bytes) : std::pair(1, lack - bytes);
    });
    const PlannedStep offer = Offer(room, *best, lack);
    if (offer.step.freed_bytes == 0) return std::nullopt;
    room.Release(best->process, offer.step.freed_bytes);
    plan.push_back(offer);
    donors.erase(best);
  }
  for (const auto& victim : victims)
    plan.push_back({{RoomStep::Kind::kSuspend, victim.process, room.Find(victim.process)->bytes}});
  return plan;
}

}  // namespace

std::optional<Plan> PlanRoom(const Room& room, const LeaseRecord& lease, RoomSources sources) {
  const auto is_spared = [&](const auto& source) {
    const Tenant* tenant = room.Find(source.process);
    return tenant == nullptr || tenant->presence != Tenant::Presence::kRunning ||
           tenant->lineage.Holds(lease);
  };
  std::erase_if(sources.donors, is_spared);
  std::erase_if(sources.victims, is_spared);

  Victims chosen;
  std::optional<Plan> plan = PlanAround(room, lease, sources.donors, chosen);
  for (size_t next = 0; !plan && next < sources.victims.size(); ++next) {
    chosen.push_back(sources.victims[next]);
    plan = PlanAround(room, lease, sources.donors, chosen);
  }
  // The last one may have made earlier ones needless.
  for (size_t i = chosen.size(); plan && i-- > 0;) {
    Victims fewer = chosen;
    fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(i));
    if (std::optional<Plan> smaller = PlanAround(room, lease, sources.donors, fewer)) {
      plan = std::move(smaller);
      chosen = std::move(fewer);
    }
  }
  return plan;
}

}  // namespace gpukeeper
