#include "server/daemon/admission/surveyor.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "core/nvml/api.h"

namespace gpukeeper {
namespace {

using enum Tenant::Presence;

// A device that lists no processes credits no holder.
Result<nvml::Processes> ReadProcessesIfAble(const nvml::Nvml& nvml,
                                            const nvml::Position& position) {
  GK_ASSIGN(auto processes, nvml::IfAvailable(nvml.ReadProcesses(position)));
  return std::move(processes).value_or(nvml::Processes());
}

// For the GPU's thread. The tenants have only their pids.
Result<Room> ReadRoom(bool with_tenants, const nvml::Nvml& nvml, const nvml::Position& position) {
  Room room;
  nvml::Processes before;
  if (with_tenants) {
    GK_ASSIGN(before, ReadProcessesIfAble(nvml, position));
  }
  GK_ASSIGN(room.memory, nvml.ReadMemory(position));
  if (before.empty()) return room;
  GK_ASSIGN(nvml::Processes after, ReadProcessesIfAble(nvml, position));
  for (const auto& [pid, use] : before)
    room.tenants.push_back(
        {{{pid}}, std::min(use.bytes.value_or(0), after[pid].bytes.value_or(0))});
  return room;
}

}  // namespace

bool Surveyor::HasPromises(const std::string& gpu) const {
  const Journal& journal = records_->journal();
  return std::ranges::contains(journal.leases | std::views::values, gpu, &LeaseRecord::gpu) ||
         std::ranges::contains(journal.suspensions | std::views::values, gpu,
                               &SuspensionRecord::gpu);
}

Async<Room> Surveyor::Measure(std::shared_ptr<Gpu> gpu, Tenants tenants) const {
  const std::string id = gpu->id();
  std::map<std::string, std::optional<uint64_t>> held_before;
  bool with_tenants = tenants == Tenants::kAlways;
  for (const LeaseRecord* lease : records_->LeasesOn(id)) {
    held_before[lease->token] = lease->held_bytes;
    with_tenants |= lease->has_holder();
  }
  std::vector<Tenant> suspended;
  AddSuspended(id, suspended);

  GK_CO_ASSIGN(Room room, co_await gpu->ReadIfWhole<Room>(std::bind_front(ReadRoom, with_tenants)));
  AddSuspended(id, suspended);
  room.tenants.insert_range(room.tenants.begin(), suspended);
  room.traced = co_await Trace(room.tenants);

  AddSuspended(id, room.tenants);
  for (const LeaseRecord* lease : records_->LeasesOn(id)) {
    if (lease->state == LeaseRecord::State::kFailed) continue;
    room.leases.push_back(*lease);
    room.leases.back().held_bytes = std::min(lease->held_bytes, held_before[lease->token]);
  }
  for (const SuspensionRecord& suspension : records_->journal().suspensions | std::views::values) {
    const LeaseRecord* lease = records_->lease(suspension.lease_id);
    if (lease != nullptr && lease->state == LeaseRecord::State::kPending && !suspension.due)
      room.way_back_bytes[lease->id] += suspension.size_bytes + kResumeMargin;
  }
  co_return room;
}

// One that is there already only ever changes to returning.
void Surveyor::AddSuspended(const std::string& gpu, std::vector<Tenant>& tenants) const {
  using State = SuspensionRecord::State;
  for (const SuspensionRecord& suspension : records_->journal().suspensions | std::views::values) {
    const ProcessKey& process = suspension.process;
    if (suspension.gpu != gpu || !suspension.frozen || suspension.state == State::kFailed) continue;
    const bool returning = suspension.state == State::kResuming || suspension.IsDue(Clock::now());
    if (!returning && suspension.state != State::kSuspended) continue;
    const auto known = std::ranges::find_if(tenants, [&](const Tenant& tenant) {
      return tenant.presence != kRunning && tenant.lineage.key == process;
    });
    if (known == tenants.end()) {
      tenants.push_back({{process},
                         suspension.size_bytes,
                         returning ? kReturning : kSuspended,
                         suspension.start_time});
    } else if (returning) {
      known->presence = kReturning;
    }
  }
}

// A tenant that cannot be traced counts against no lease, which only books more.
asio::awaitable<bool> Surveyor::Trace(std::vector<Tenant>& tenants) const {
  if (tenants.empty()) co_return true;
  const Result<> trusted = co_await host_->CheckPids();
  if (!trusted) co_return false;
  std::vector<pid_t> pids;
  pids.reserve(tenants.size());
  for (const Tenant& tenant : tenants) pids.push_back(tenant.lineage.key.pid);
  const std::map<pid_t, Lineage> lineages = co_await host_->Trace(std::move(pids));
  for (Tenant& tenant : tenants) {
    const ProcessKey key = tenant.lineage.key;
    const auto found = lineages.find(key.pid);
    if (found != lineages.end() && (!key.start || key == found->second.key))
      tenant.lineage = found->second;
  }
  co_return !host_->stalled();
}

}  // namespace gpukeeper
