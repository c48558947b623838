#include "server/daemon/memory/snapshot.h"

#include <algorithm>
#include <ranges>

#include "server/daemon/jobs/ancestry.h"
#include "server/daemon/jobs/suspend_step.h"

namespace gpukeeper {
namespace {

using enum GpuProcess::Presence;

struct Account {
  uint64_t used_bytes = 0;
  bool has_active = false;
  bool has_suspended = false;
};

uint64_t Need(const GpuProcess& gpu_process) {
  if (gpu_process.presence == kSuspended) return 0;
  return SaturatingAdd(gpu_process.bytes,
                       gpu_process.presence == kReturning ? gpu_process.margin_bytes : 0);
}

// In the order of the snapshot's leases.
std::vector<Account> Attribute(const MemorySnapshot& snapshot) {
  std::vector<std::pair<const GpuProcess*, std::vector<size_t>>> holders;
  holders.reserve(snapshot.gpu_processes.size());
  HolderIndex index;
  for (const LeaseRecord& lease : snapshot.leases) index.Add(lease);
  for (const GpuProcess& gpu_process : snapshot.gpu_processes)
    holders.emplace_back(&gpu_process, index.HeldBy(gpu_process.ancestry));
  // Charge processes with one lease first.
  std::ranges::stable_sort(holders, {}, [](const auto& holder) { return holder.second.size(); });
  std::vector<Account> accounts(snapshot.leases.size());
  for (const auto& [gpu_process, held] : holders) {
    uint64_t left = Need(*gpu_process);
    for (const size_t i : held) {
      Account& account = accounts[i];
      const uint64_t unused = SaturatingSubtract(snapshot.leases[i].size_bytes, account.used_bytes);
      const uint64_t share = i == held.back() ? left : std::min(left, unused);
      account.used_bytes = SaturatingAdd(account.used_bytes, share);
      left -= share;
      const bool lapses = gpu_process->presence == kSuspended &&
                          snapshot.leases[i].create_time <= gpu_process->suspended_since;
      (lapses ? account.has_suspended : account.has_active) = true;
    }
  }
  return accounts;
}

Shortage Compare(const MemorySnapshot& without, const MemorySnapshot& with) {
  const uint64_t taken = SaturatingAdd(with.Reserved(), with.own_bytes);
  const bool needs_more = with.Reserved() > without.Reserved();
  return {without.Available(), needs_more ? SaturatingSubtract(taken, with.FreeOrKept()) : 0};
}

}  // namespace

uint64_t MemorySnapshot::Reserved() const {
  uint64_t reserved = kept_room.bytes;
  const std::vector<Account> accounts = Attribute(*this);
  for (const auto& [lease, account] : std::views::zip(leases, accounts)) {
    // The reservation of a holder that is all suspended lapses.
    if (account.has_suspended && !account.has_active) continue;
    const uint64_t covered = SaturatingAdd(account.used_bytes, lease.held_bytes.value_or(0));
    const auto victims = victim_bytes.find(lease.id);
    reserved =
        SaturatingAdd(reserved, std::max(SaturatingSubtract(lease.unlent_bytes(), covered),
                                         victims == victim_bytes.end() ? 0 : victims->second));
  }
  for (const GpuProcess& gpu_process : gpu_processes) {
    if (gpu_process.presence == kReturning) reserved = SaturatingAdd(reserved, Need(gpu_process));
  }
  return reserved;
}

uint64_t MemorySnapshot::Available() const {
  return SaturatingSubtract(FreeOrKept(), SaturatingAdd(Reserved(), own_bytes));
}

std::map<std::string, uint64_t> MemorySnapshot::Use() const {
  MemorySnapshot running = *this;
  std::erase_if(running.gpu_processes,
                [](const GpuProcess& gpu_process) { return gpu_process.presence != kRunning; });
  const std::vector<Account> accounts = Attribute(running);
  std::map<std::string, uint64_t> use;
  for (size_t i = 0; i < leases.size(); ++i) use[leases[i].id] = accounts[i].used_bytes;
  return use;
}

uint64_t MemorySnapshot::AboveLease(const ProcessKey& process) const {
  const GpuProcess* gpu_process = Find(process);
  if (gpu_process == nullptr || gpu_process->presence != kRunning) return 0;
  MemorySnapshot emptied = *this;
  emptied.Release(process, gpu_process->bytes);
  return SaturatingSubtract(gpu_process->bytes, SaturatingSubtract(emptied.Reserved(), Reserved()));
}

Shortage MemorySnapshot::ToGrant(const LeaseRecord& lease) const {
  MemorySnapshot without = *this;
  std::erase_if(without.leases, [&](const LeaseRecord& other) { return other.id == lease.id; });
  without.victim_bytes.erase(lease.id);
  if (kept_room.lease_id == lease.id) without.kept_room = {};
  MemorySnapshot with = without;
  with.leases.push_back(lease);
  // Count the lease's suspended holder as running with no memory. Otherwise the lease would cost
  // nothing now, and its whole size later.
  for (GpuProcess& gpu_process : with.gpu_processes) {
    if (gpu_process.presence == kSuspended && gpu_process.ancestry.Holds(lease))
      gpu_process = {gpu_process.ancestry};
  }
  return Compare(without, with);
}

Shortage MemorySnapshot::ToResume(const ProcessKey& process) const {
  MemorySnapshot without = *this;
  if (kept_room.process == process) without.kept_room = {};
  for (GpuProcess& gpu_process : without.gpu_processes) {
    if (gpu_process.presence == kReturning) gpu_process.presence = kSuspended;
  }
  MemorySnapshot with = without;
  for (GpuProcess& gpu_process : with.gpu_processes) {
    if (gpu_process.ancestry.key == process && gpu_process.presence == kSuspended)
      gpu_process.presence = kReturning;
  }
  // Even what its own lease has reserved must really be free.
  const uint64_t taken = SaturatingAdd(with.Reserved(), own_bytes);
  return {without.Available(), SaturatingSubtract(taken, FreeOrKept())};
}

Shortage MemorySnapshot::ToAllocate(const ProcessKey& process, uint64_t bytes,
                                    bool takes_back) const {
  MemorySnapshot with = *this;
  if (kept_room.process == process) with.kept_room = {};
  const uint64_t available = with.Available();
  for (LeaseRecord& lease : with.leases) {
    if (takes_back && lease.members.contains(process)) lease.lent_bytes = 0;
  }
  const uint64_t taken = SaturatingAdd(SaturatingAdd(with.Reserved(), own_bytes), bytes);
  return {available, SaturatingSubtract(taken, FreeOrKept())};
}

void MemorySnapshot::Lend(const std::string& lease_id, uint64_t bytes) {
  for (LeaseRecord& lease : leases) {
    if (lease.id != lease_id) continue;
    lease.lent_bytes += bytes;
    const uint64_t released =
        SaturatingSubtract(lease.held_bytes.value_or(0), lease.unlent_bytes());
    if (released > 0) *lease.held_bytes -= released;
    memory.free_bytes += released;
  }
}

void MemorySnapshot::Release(const ProcessKey& process, uint64_t bytes) {
  for (GpuProcess& gpu_process : gpu_processes) {
    if (gpu_process.ancestry.key != process || gpu_process.presence != kRunning) continue;
    const uint64_t released = std::min(bytes, gpu_process.bytes);
    gpu_process.bytes -= released;
    memory.free_bytes += released;
  }
}

void MemorySnapshot::Suspend(const ProcessKey& process) {
  for (GpuProcess& gpu_process : gpu_processes) {
    if (gpu_process.ancestry.key != process || gpu_process.presence != kRunning) continue;
    gpu_process.presence = kSuspended;
    memory.free_bytes += gpu_process.bytes;
  }
}

const GpuProcess* MemorySnapshot::Find(const ProcessKey& process) const {
  const auto found = std::ranges::find_if(gpu_processes, [&](const GpuProcess& gpu_process) {
    return gpu_process.ancestry.key == process;
  });
  return found == gpu_processes.end() ? nullptr : &*found;
}

std::unexpected<Error> FailWithShortage(Shortage shortage, std::string_view need) {
  std::unexpected<Error> failure =
      Fail(Reason::kOutOfMemory, "{}, but {} is available: {} short.", need,
           FormatBytes(shortage.available_bytes), FormatBytes(shortage.shortfall_bytes));
  failure.error().shortage = shortage;
  return failure;
}

}  // namespace gpukeeper
