#include "server/daemon/memory/snapshot_reader.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "core/nvml/api.h"
#include "server/daemon/jobs/suspend_step.h"

namespace gpukeeper {
namespace {

using enum GpuProcess::Presence;

// A device that lists no processes credits no holder.
Result<nvml::Processes> ReadProcessesIfAble(const nvml::Nvml& nvml,
                                            const nvml::Position& position) {
  GK_ASSIGN(auto processes, nvml::IfAvailable(nvml.ReadProcesses(position)));
  return std::move(processes).value_or(nvml::Processes());
}

// For the GPU's thread. The processes have only their pids.
Result<MemorySnapshot> ReadFromNvml(bool with_processes, const nvml::Nvml& nvml,
                                    const nvml::Position& position) {
  MemorySnapshot snapshot;
  nvml::Processes before;
  if (with_processes) {
    GK_ASSIGN(before, ReadProcessesIfAble(nvml, position));
  }
  GK_ASSIGN(snapshot.memory, nvml.ReadMemory(position));
  if (before.empty()) return snapshot;
  GK_ASSIGN(nvml::Processes after, ReadProcessesIfAble(nvml, position));
  for (const auto& [pid, use] : before)
    snapshot.gpu_processes.push_back(
        {{{pid}}, std::min(use.bytes.value_or(0), after[pid].bytes.value_or(0))});
  return snapshot;
}

// After a restart, a holder's agent has not said yet what it holds, and cannot while it is stopped.
// Memory that belongs to no process and to no known hold is taken to be that.
uint64_t UnseenHoldBytes(const MemorySnapshot& snapshot, const Holds& holds) {
  const auto is_unseen = [&](const LeaseRecord& lease) { return holds.AwaitsAgent(lease); };
  if (std::ranges::none_of(snapshot.leases, is_unseen)) return 0;
  uint64_t unexplained = SaturatingSubtract(snapshot.memory.used_bytes, snapshot.kept_bytes);
  for (const GpuProcess& gpu_process : snapshot.gpu_processes) {
    if (gpu_process.presence == GpuProcess::Presence::kRunning)
      unexplained = SaturatingSubtract(unexplained, gpu_process.bytes);
  }
  const std::map<std::string, uint64_t> use = snapshot.Use();
  uint64_t unseen = 0;
  for (const LeaseRecord& lease : snapshot.leases) {
    unexplained = SaturatingSubtract(unexplained, lease.held_bytes.value_or(0));
    if (is_unseen(lease)) unseen += SaturatingSubtract(lease.unlent_bytes(), use.at(lease.id));
  }
  return std::min(unexplained, unseen);
}

// What is reserved for leases that are never held. No change of a hold can make that uncertain.
uint64_t UnheldBytes(MemorySnapshot snapshot, const Holds& holds) {
  std::erase_if(snapshot.leases, [&](const LeaseRecord& lease) {
    const std::shared_ptr<const Hold> hold = holds.Find(lease);
    if (!hold) return holds.AwaitsAgent(lease);
    return hold->is_in_pieces() && hold->ledger.data().may_hold &&
           !hold->ledger.has_managed_memory();
  });
  // A restore has a hold of its own.
  for (GpuProcess& gpu_process : snapshot.gpu_processes) {
    if (gpu_process.presence == kReturning) gpu_process.presence = kSuspended;
  }
  return snapshot.Reserved();
}

}  // namespace

bool SnapshotReader::HasReservations(const std::string& gpu) const {
  const Journal& journal = records_->journal();
  return kept_rooms_.contains(gpu) ||
         std::ranges::contains(journal.leases | std::views::values, gpu, &LeaseRecord::gpu) ||
         std::ranges::contains(journal.suspensions | std::views::values, gpu,
                               &SuspensionRecord::gpu);
}

Cleanup SnapshotReader::KeepRoom(const std::string& gpu, KeptRoom room) {
  kept_rooms_[gpu] = std::move(room);
  return Cleanup([this, gpu] { kept_rooms_.erase(gpu); });
}

Async<MemorySnapshot> SnapshotReader::ReadSnapshot(std::shared_ptr<Gpu> gpu,
                                                   ListProcesses list) const {
  const std::string id = gpu->id();
  std::map<std::string, std::optional<uint64_t>> held_before;
  bool with_processes = list == ListProcesses::kAlways;
  for (const LeaseRecord* lease : records_->LeasesOn(id)) {
    held_before[lease->token] = lease->held_bytes;
    with_processes |= lease->has_holder();
  }
  const std::map<std::string, HoldReading> holds_before = ReadHolds(id);
  std::vector<GpuProcess> suspended;
  AddSuspended(id, suspended);

  GK_CO_ASSIGN(MemorySnapshot snapshot, co_await gpu->ReadIfWhole<MemorySnapshot>(
                                            std::bind_front(ReadFromNvml, with_processes)));
  AddSuspended(id, suspended);
  snapshot.gpu_processes.insert_range(snapshot.gpu_processes.begin(), suspended);
  snapshot.traced = co_await Trace(snapshot.gpu_processes);

  AddSuspended(id, snapshot.gpu_processes);
  for (const LeaseRecord* lease : records_->LeasesOn(id)) {
    if (lease->state == LeaseRecord::State::kFailed) continue;
    snapshot.leases.push_back(*lease);
    snapshot.leases.back().held_bytes = std::min(lease->held_bytes, held_before[lease->token]);
  }
  for (const SuspensionRecord& suspension : records_->journal().suspensions | std::views::values) {
    const LeaseRecord* lease = records_->lease(suspension.lease_id);
    if (lease != nullptr && lease->state == LeaseRecord::State::kPending && !suspension.due)
      snapshot.victim_bytes[lease->id] += suspension.size_bytes + suspension.margin_bytes();
  }
  if (const auto kept = kept_rooms_.find(id); kept != kept_rooms_.end()) {
    // A returning process has its room reserved already.
    const GpuProcess* its = snapshot.Find(kept->second.process);
    if (its == nullptr || its->presence != kReturning) snapshot.kept_room = kept->second;
  }
  AddKept(holds_before, id, snapshot);
  co_return snapshot;
}

std::map<std::string, SnapshotReader::HoldReading> SnapshotReader::ReadHolds(
    const std::string& gpu) const {
  std::map<std::string, HoldReading> readings;
  const auto read = [&](const LeaseRecord& lease) {
    const std::shared_ptr<const Hold> hold = holds_->Find(lease);
    if (!hold || !hold->is_in_pieces()) return;
    const Ledger::Data& data = hold->ledger.data();
    readings[KeyOf(lease)] = {hold, lease.size_bytes,
                              std::min<uint64_t>(data.held_bytes, lease.size_bytes),
                              data.released_bytes, data.changes};
  };
  for (const LeaseRecord* lease : records_->LeasesOn(gpu)) read(*lease);
  for (const SuspensionRecord& suspension : records_->journal().suspensions | std::views::values) {
    if (suspension.gpu == gpu) read(LeaseForRestore(suspension));
  }
  return readings;
}

// Agents change holds during a reading. What one has released for an allocation may show as free,
// and must not be given to another.
void SnapshotReader::AddKept(const std::map<std::string, HoldReading>& before,
                             const std::string& gpu, MemorySnapshot& snapshot) const {
  std::map<std::string, HoldReading> after = ReadHolds(gpu);
  for (const LeaseRecord& lease : snapshot.leases) {
    if (lease.held_bytes) after.erase(KeyOf(lease));
  }
  uint64_t released = 0;
  uint64_t unsteady = 0;
  // On its way from a job into its hold, where a reading may count it for neither.
  uint64_t settling = 0;
  for (const auto& [key, now] : after) {
    const auto then = before.find(key);
    if (then == before.end() || then->second.hold != now.hold) {
      unsteady += now.held_bytes;
      continue;
    }
    const uint64_t kept = std::min(then->second.held_bytes, now.held_bytes);
    snapshot.kept_bytes += kept;
    settling += SaturatingSubtract(std::min(now.hold->ledger.HoldBytes(), now.size_bytes), kept);
    released += std::min(now.released_bytes - then->second.released_bytes, now.size_bytes);
    if (now.changes != then->second.changes && now.hold->ledger.HoldTarget() + kept > 0)
      unsteady += now.size_bytes - kept;
  }
  snapshot.kept_bytes += UnseenHoldBytes(snapshot, *holds_);
  snapshot.unsteady_bytes = unsteady + released + settling;
  snapshot.booked_bytes = SaturatingSubtract(snapshot.Reserved(), snapshot.kept_bytes + unsteady);
  if (unsteady > 0)
    snapshot.booked_bytes = std::max(snapshot.booked_bytes, UnheldBytes(snapshot, *holds_));
  snapshot.kept_bytes = SaturatingSubtract(snapshot.kept_bytes, released);
}

// Adds the GPU's suspended processes. One that is listed already is changed only if it is now due.
void SnapshotReader::AddSuspended(const std::string& gpu,
                                  std::vector<GpuProcess>& gpu_processes) const {
  using State = SuspensionRecord::State;
  for (const SuspensionRecord& suspension : records_->journal().suspensions | std::views::values) {
    const ProcessKey& process = suspension.process;
    if (suspension.gpu != gpu || !suspension.frozen || suspension.state == State::kFailed) continue;
    const bool returning = suspension.state == State::kResuming || suspension.IsDue(time_->Now());
    if (!returning && suspension.state != State::kSuspended) continue;
    const auto known = std::ranges::find_if(gpu_processes, [&](const GpuProcess& gpu_process) {
      return gpu_process.presence != kRunning && gpu_process.ancestry.key == process;
    });
    if (known == gpu_processes.end()) {
      gpu_processes.push_back({{process},
                               suspension.size_bytes,
                               returning ? kReturning : kSuspended,
                               suspension.start_time,
                               suspension.margin_bytes()});
    } else if (returning) {
      known->presence = kReturning;
    }
  }
}

// A GPU process that cannot be traced counts against no lease, which only reserves more.
asio::awaitable<bool> SnapshotReader::Trace(std::vector<GpuProcess>& gpu_processes) const {
  if (gpu_processes.empty()) co_return true;
  const Result<> trusted = co_await proc_->CheckPids();
  if (!trusted) co_return false;
  std::vector<pid_t> pids;
  pids.reserve(gpu_processes.size());
  for (const GpuProcess& gpu_process : gpu_processes) pids.push_back(gpu_process.ancestry.key.pid);
  const std::map<pid_t, ProcessAncestry> ancestries = co_await proc_->Trace(std::move(pids));
  for (GpuProcess& gpu_process : gpu_processes) {
    const ProcessKey key = gpu_process.ancestry.key;
    const auto found = ancestries.find(key.pid);
    if (found != ancestries.end() && (!key.start || key == found->second.key))
      gpu_process.ancestry = found->second;
  }
  co_return !proc_->stalled();
}

}  // namespace gpukeeper
