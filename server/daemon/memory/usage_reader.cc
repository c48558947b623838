#include "server/daemon/memory/usage_reader.h"

#include <ranges>
#include <set>

namespace gpukeeper {

UnixUser UsageReader::Describe(const Owner& owner) const {
  return owner.user_id ? users_->Find(*owner.user_id) : UnixUser{owner};
}

OwnerUse& UsageReader::EntryOf(const Owner& owner, OwnerUses& uses) const {
  const auto [entry, is_new] = uses.try_emplace(owner.Key());
  if (is_new) entry->second.who = Describe(owner);
  return entry->second;
}

void UsageReader::AddUnleased(const std::string& gpu, const MemorySnapshot& snapshot,
                              QueueFacts& facts) const {
  HolderIndex index;
  const std::map<std::string, uint64_t> use = snapshot.Use();
  for (const LeaseRecord& lease : snapshot.leases) {
    index.Add(lease);
    const uint64_t beyond = SaturatingSubtract(use.at(lease.id), lease.size_bytes);
    if (beyond > 0)
      EntryOf(lease.owner, facts.owners).bytes += facts.beyond_lease_bytes[lease.id] = beyond;
  }
  for (const GpuProcess& process : snapshot.gpu_processes) {
    if (process.presence != GpuProcess::Presence::kRunning || !process.ancestry.user_id ||
        !index.HeldBy(process.ancestry).empty())
      continue;
    EntryOf({.user_id = process.ancestry.user_id}, facts.owners).bytes += process.bytes;
    facts.unleased.push_back({process.ancestry, gpu, process.bytes});
  }
}

asio::awaitable<QueueFacts> UsageReader::ReadDevices() const {
  constexpr std::chrono::seconds kReadingTimeout{1};
  std::vector<std::string> gpus;
  for (const DeviceStatus* device : sampler_->Statuses()) {
    if (device->memory) gpus.push_back(device->id);
  }
  const auto read = [this](const std::string& gpu) { return admission_->ReadSnapshot(gpu); };
  const auto snapshots =
      co_await Gather<MemorySnapshot>(*loop_, gpus, read, Clock::now() + kReadingTimeout);

  QueueFacts facts;
  for (const auto& [gpu, snapshot] : std::views::zip(gpus, snapshots)) {
    if (!snapshot) continue;
    AddUnleased(gpu, *snapshot, facts);
    if (sampler_->HealthOf(gpu).schedulable)
      facts.gpus[gpu] = {snapshot->Available(),
                         snapshot->memory.free_bytes + snapshot->memory.used_bytes};
  }
  for (const QueuedRequest& queued : records_->journal().queue | std::views::values)
    EntryOf(queued.request.owner, facts.owners);
  for (OwnerUse& use : facts.owners | std::views::values) {
    if (!use.who.owner.user_id) continue;
    std::ignore = co_await users_->LookUp(*use.who.owner.user_id);
    use.who = Describe(use.who.owner);
  }
  co_return facts;
}

QueueFacts UsageReader::WithLeases(QueueFacts facts) const {
  for (const LeaseRecord& lease : records_->journal().leases | std::views::values) {
    if (lease.state != LeaseRecord::State::kFailed)
      EntryOf(lease.owner, facts.owners).bytes += lease.size_bytes;
  }
  for (const QueuedRequest& queued : records_->journal().queue | std::views::values)
    EntryOf(queued.request.owner, facts.owners);
  return facts;
}

}  // namespace gpukeeper
