#include "server/daemon/admission/room.h"

#include <algorithm>
#include <ranges>

#include "server/daemon/processes/holder_index.h"

namespace gpukeeper {
namespace {

using enum Tenant::Presence;

struct Account {
  uint64_t used_bytes = 0;
  bool has_active = false;
  bool has_suspended = false;
};

uint64_t Need(const Tenant& tenant) {
  if (tenant.presence == kSuspended) return 0;
  return SaturatingAdd(tenant.bytes, tenant.presence == kReturning ? kResumeMargin : 0);
}

// In the order of the room's leases.
std::vector<Account> Attribute(const Room& room) {
  std::vector<std::pair<const Tenant*, std::vector<size_t>>> holders;
  holders.reserve(room.tenants.size());
  HolderIndex index;
  for (const LeaseRecord& lease : room.leases) index.Add(lease);
  for (const Tenant& tenant : room.tenants)
    holders.emplace_back(&tenant, index.HeldBy(tenant.lineage));
  // Those with a choice go last.
  std::ranges::stable_sort(holders, {}, [](const auto& holder) { return holder.second.size(); });
  std::vector<Account> accounts(room.leases.size());
  for (const auto& [tenant, held] : holders) {
    uint64_t left = Need(*tenant);
    for (const size_t i : held) {
      Account& account = accounts[i];
      const uint64_t unused = SaturatingSubtract(room.leases[i].size_bytes, account.used_bytes);
      const uint64_t share = i == held.back() ? left : std::min(left, unused);
      account.used_bytes = SaturatingAdd(account.used_bytes, share);
      left -= share;
      const bool lapses =
          tenant->presence == kSuspended && room.leases[i].create_time <= tenant->suspended_since;
      (lapses ? account.has_suspended : account.has_active) = true;
    }
  }
  return accounts;
}

Shortage Compare(const Room& without, const Room& with) {
  const uint64_t taken = SaturatingAdd(with.Promised(), with.own_bytes);
  const bool needs_more = with.Promised() > without.Promised();
  return {without.Available(), needs_more ? SaturatingSubtract(taken, with.memory.free_bytes) : 0};
}

}  // namespace

uint64_t Room::Promised() const {
  uint64_t promised = 0;
  const std::vector<Account> accounts = Attribute(*this);
  for (const auto& [lease, account] : std::views::zip(leases, accounts)) {
    // The booking of a holder that is all suspended lapses.
    if (account.has_suspended && !account.has_active) continue;
    const uint64_t covered = SaturatingAdd(account.used_bytes, lease.held_bytes.value_or(0));
    const auto way_back = way_back_bytes.find(lease.id);
    promised =
        SaturatingAdd(promised, std::max(SaturatingSubtract(lease.size_bytes, covered),
                                         way_back == way_back_bytes.end() ? 0 : way_back->second));
  }
  for (const Tenant& tenant : tenants) {
    if (tenant.presence == kReturning) promised = SaturatingAdd(promised, Need(tenant));
  }
  return promised;
}

uint64_t Room::Available() const {
  return SaturatingSubtract(memory.free_bytes, SaturatingAdd(Promised(), own_bytes));
}

std::map<std::string, uint64_t> Room::Use() const {
  Room running = *this;
  std::erase_if(running.tenants, [](const Tenant& tenant) { return tenant.presence != kRunning; });
  const std::vector<Account> accounts = Attribute(running);
  std::map<std::string, uint64_t> use;
  for (size_t i = 0; i < leases.size(); ++i) use[leases[i].id] = accounts[i].used_bytes;
  return use;
}

uint64_t Room::AboveLease(const ProcessKey& process) const {
  const Tenant* tenant = Find(process);
  if (tenant == nullptr || tenant->presence != kRunning) return 0;
  Room emptied = *this;
  emptied.Release(process, tenant->bytes);
  return SaturatingSubtract(tenant->bytes, SaturatingSubtract(emptied.Promised(), Promised()));
}

Shortage Room::ToGrant(const LeaseRecord& lease) const {
  Room without = *this;
  std::erase_if(without.leases, [&](const LeaseRecord& other) { return other.id == lease.id; });
  without.way_back_bytes.erase(lease.id);
  Room with = without;
  with.leases.push_back(lease);
  // Or a lease for a suspended holder would cost nothing now, and its whole size later.
  for (Tenant& tenant : with.tenants) {
    if (tenant.presence == kSuspended && tenant.lineage.Holds(lease)) tenant = {tenant.lineage};
  }
  return Compare(without, with);
}

Shortage Room::ToResume(const ProcessKey& process) const {
  Room without = *this;
  for (Tenant& tenant : without.tenants) {
    if (tenant.presence == kReturning) tenant.presence = kSuspended;
  }
  Room with = without;
  for (Tenant& tenant : with.tenants) {
    if (tenant.lineage.key == process && tenant.presence == kSuspended)
      tenant.presence = kReturning;
  }
  // Even what its own lease has booked must really be free.
  const uint64_t taken = SaturatingAdd(with.Promised(), own_bytes);
  return {without.Available(), SaturatingSubtract(taken, memory.free_bytes)};
}

void Room::Release(const ProcessKey& process, uint64_t bytes) {
  for (Tenant& tenant : tenants) {
    if (tenant.lineage.key != process || tenant.presence != kRunning) continue;
    const uint64_t released = std::min(bytes, tenant.bytes);
    tenant.bytes -= released;
    memory.free_bytes += released;
  }
}

void Room::Suspend(const ProcessKey& process) {
  for (Tenant& tenant : tenants) {
    if (tenant.lineage.key != process || tenant.presence != kRunning) continue;
    tenant.presence = kSuspended;
    memory.free_bytes += tenant.bytes;
  }
}

const Tenant* Room::Find(const ProcessKey& process) const {
  const auto found = std::ranges::find_if(
      tenants, [&](const Tenant& tenant) { return tenant.lineage.key == process; });
  return found == tenants.end() ? nullptr : &*found;
}

std::unexpected<Error> FailWithShortage(Shortage shortage, std::string_view need) {
  std::unexpected<Error> failure =
      Fail(Reason::kOutOfMemory, "{}, but {} is available: {} short.", need,
           FormatBytes(shortage.available_bytes), FormatBytes(shortage.shortfall_bytes));
  failure.error().shortage = shortage;
  return failure;
}

}  // namespace gpukeeper
