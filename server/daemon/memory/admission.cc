#include "server/daemon/memory/admission.h"

#include "core/executor/resources.h"
#include "server/daemon/jobs/host_memory.h"

namespace gpukeeper {
namespace {

// A GPU without memory figures has no managed buffers either, and nothing to reserve against.
Result<Reservation> UnlessUnmeasured(Result<Reservation> reservation) {
  if (!reservation && reservation.error().reason == Reason::kUnsupported) return Reservation();
  return reservation;
}

}  // namespace

Async<> Admission::CheckShared(std::string gpu) const {
  GK_CO_ASSIGN(const std::shared_ptr<Gpu> found, co_await inventory_->Find(gpu));
  GK_CO_TRY(found->CheckWhole());
  const Result<nvml::ComputeMode> mode = co_await found->ReadComputeMode();
  if (!mode && mode.error().reason != Reason::kUnsupported) co_return std::unexpected(mode.error());
  if (mode == nvml::ComputeMode::kExclusiveProcess) {
    co_return Fail(
        Reason::kWrongComputeMode,
        "GPU {} is in exclusive-process mode, where a hosted context would lock workloads "
        "out. Use a GPU in the default compute mode.",
        found->label());
  }
  if (mode == nvml::ComputeMode::kProhibited) {
    co_return Fail(Reason::kWrongComputeMode,
                   "GPU {} is in the prohibited compute mode. Use a GPU in the default one.",
                   found->label());
  }
  co_return Result<>();
}

Async<Reservation> Admission::ReserveAllocation(std::string gpu, uint64_t bytes) {
  co_return UnlessUnmeasured(co_await Reserve(gpu, DaemonReservations::Use::kAllocation, bytes));
}

Async<Reservation> Admission::ReserveRoom(std::string gpu, uint64_t bytes) {
  co_return UnlessUnmeasured(co_await Reserve(gpu, DaemonReservations::Use::kRoom, bytes));
}

Async<Reservation> Admission::ReserveManagedBuffer(std::string gpu, uint64_t bytes) {
  return Reserve(std::move(gpu), DaemonReservations::Use::kManagedBuffer, bytes);
}

Async<Reservation> Admission::ReservePrefetch(std::string home, std::string destination,
                                              uint64_t bytes) {
  if (destination == home)
    co_return co_await Reserve(home, DaemonReservations::Use::kOwnRange, bytes);
  if (destination != kHostLocation) GK_CO_TRY(co_await CheckShared(destination));
  co_return co_await ReserveMove(std::move(destination), bytes);
}

Async<Reservation> Admission::ReserveMove(std::string destination, uint64_t bytes) {
  if (destination != kHostLocation)
    co_return co_await Reserve(destination, DaemonReservations::Use::kForeignRange, bytes);
  GK_CO_TRY(CheckHostHasRoom(SaturatingAdd(moving_to_host_bytes_, bytes)));
  moving_to_host_bytes_ += bytes;
  co_return Reservation([this, bytes] { moving_to_host_bytes_ -= bytes; });
}

namespace {

// For a Booking. Unlike what is available, it does not depend on where the holds are just now.
uint64_t UnleasedBytes(const MemorySnapshot& snapshot) {
  const bool holds_change_hands =
      std::ranges::contains(snapshot.leases, LeaseRecord::State::kClaimed, &LeaseRecord::state) ||
      std::ranges::contains(snapshot.gpu_processes, GpuProcess::Presence::kReturning,
                            &GpuProcess::presence);
  if (!holds_change_hands || !snapshot.traced) return UINT64_MAX;
  uint64_t taken = snapshot.Reserved();
  for (const LeaseRecord& lease : snapshot.leases) taken += lease.held_bytes.value_or(0);
  for (const GpuProcess& gpu_process : snapshot.gpu_processes) {
    if (gpu_process.presence == GpuProcess::Presence::kRunning) taken += gpu_process.bytes;
  }
  return SaturatingSubtract(snapshot.memory.free_bytes + snapshot.memory.used_bytes, taken);
}

// What a suspended process's leases hold, as they do while another of their processes runs.
uint64_t HeldFor(const ProcessKey& process, const MemorySnapshot& snapshot, const Holds& holds) {
  uint64_t bytes = 0;
  for (const LeaseRecord& lease : snapshot.leases) {
    const std::shared_ptr<const Hold> hold = holds.Find(lease);
    if (hold && lease.members.contains(process) && hold->ledger.HoldTarget() > 0)
      bytes += std::min(hold->ledger.HoldBytes(), lease.size_bytes);
  }
  return bytes;
}

}  // namespace

Async<MemorySnapshot> Admission::ReadSnapshot(std::string gpu) {
  GK_CO_ASSIGN(const std::shared_ptr<Gpu> found, co_await inventory_->Find(gpu));
  const DaemonReservations& own = own_reservations_[gpu];
  const DaemonReservations::Cursor cursor = own.cursor();
  const Clock::time_point began = Clock::now();
  GK_CO_ASSIGN(MemorySnapshot snapshot, co_await snapshot_reader_.ReadSnapshot(
                                            found, SnapshotReader::ListProcesses::kAlways));
  snapshot.own_bytes = own.KeptBytes(cursor);
  holds_->SetBooking(gpu, {snapshot.booked_bytes, UnleasedBytes(snapshot), began});
  co_return snapshot;
}

Async<Admission::Availability> Admission::ReadAvailable(std::shared_ptr<Gpu> gpu) {
  return availability_.JoinNext(gpu->id(), [this, gpu] { return ReadAvailableAlone(gpu); })
      .Wait(kNoDeadline);
}

Async<std::map<std::string, uint64_t>> Admission::ReadLeaseUse(const std::string& gpu) {
  const auto read = [this, gpu]() -> Async<std::map<std::string, uint64_t>> {
    GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await ReadSnapshot(gpu));
    co_return snapshot.Use();
  };
  return lease_use_.JoinNext(gpu, read).Wait(kNoDeadline);
}

Async<uint64_t> Admission::CheckRoomToResume(SuspensionRecord suspension) {
  GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await ReadSnapshot(suspension.gpu));
  if (const Shortage shortage = snapshot.ToResume(suspension.process);
      shortage.shortfall_bytes > 0 &&
      HeldFor(suspension.process, snapshot, *holds_) < LeaseForRestore(suspension).size_bytes) {
    auto failure = FailWithShortage(
        shortage, std::format("Process {} stays suspended: it needs {}", suspension.process.pid,
                              FormatBytes(suspension.size_bytes + suspension.margin_bytes())));
    for (const LeaseRecord& lease : snapshot.leases) {
      if (!lease.members.contains(suspension.process)) continue;
      failure.error().message += std::format(" All {} of its lease {} must fit too, or be resized.",
                                             FormatBytes(lease.size_bytes), lease.id);
    }
    co_return failure;
  }
  // A restore makes a context, and fails where the compute mode forbids one.
  GK_CO_ASSIGN(const std::shared_ptr<Gpu> gpu, co_await inventory_->Find(suspension.gpu));
  const Result<nvml::ComputeMode> mode = co_await gpu->ReadComputeMode();
  if (!mode && mode.error().reason != Reason::kUnsupported) co_return std::unexpected(mode.error());
  const bool occupied = std::ranges::contains(
      snapshot.gpu_processes, GpuProcess::Presence::kRunning, &GpuProcess::presence);
  if (mode == nvml::ComputeMode::kProhibited ||
      (mode == nvml::ComputeMode::kExclusiveProcess && occupied)) {
    co_return Fail(Reason::kWrongComputeMode,
                   "The compute mode of GPU {} admits no further process.", gpu->label());
  }
  co_return snapshot.memory.free_bytes;
}

Async<Cleanup> Admission::HoldForRestore(SuspensionRecord suspension) {
  GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await ReadSnapshot(suspension.gpu));
  const LeaseRecord lease = LeaseForRestore(suspension);
  const uint64_t held = HeldFor(suspension.process, snapshot, *holds_);
  if (held >= lease.size_bytes || !suspension.has_gate) co_return Cleanup();
  if (snapshot.memory.free_bytes + held < suspension.size_bytes)
    co_return Fail(Reason::kOutOfMemory, "The GPU has too little free.");
  GK_CO_TRY(co_await holds_->Take(lease, snapshot.memory.free_bytes));
  Cleanup release([this, lease] { holds_->Release(lease); });
  GK_CO_TRY(co_await holds_->Sync(lease).Wait(kNoDeadline));
  // Otherwise the restore would wait for its own hold.
  const std::shared_ptr<const Hold> hold = holds_->Find(lease);
  if (hold && hold->is_in_pieces() && !hold->ledger.LiveMembers().empty()) co_return release;
  co_return Cleanup();
}

bool Admission::IsAllAvailable(const std::string& gpu) const {
  return !HasReservations(gpu) && LessManaged(gpu, 1) == 1;
}

Async<Admission::Availability> Admission::ReadAvailableAlone(std::shared_ptr<Gpu> gpu) const {
  GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await snapshot_reader_.ReadSnapshot(
                                                  gpu, SnapshotReader::ListProcesses::kIfNeeded));
  co_return std::pair(snapshot.memory, LessManaged(gpu->id(), snapshot.Available()));
}

uint64_t Admission::LessManaged(const std::string& gpu, uint64_t free_bytes) const {
  const auto own = own_reservations_.find(gpu);
  return SaturatingSubtract(free_bytes,
                            own == own_reservations_.end() ? 0 : own->second.KeptForManaged());
}

Async<Reservation> Admission::Reserve(std::string gpu, DaemonReservations::Use use,
                                      uint64_t bytes) {
  GK_CO_ASSIGN(const std::shared_ptr<Gpu> found, co_await inventory_->Find(gpu));
  DaemonReservations& own = own_reservations_[gpu];
  const DaemonReservations::Cursor cursor = own.cursor();
  GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await snapshot_reader_.ReadSnapshot(
                                                  found, SnapshotReader::ListProcesses::kIfNeeded));
  Result<Reservation> reservation =
      own.Reserve(use, bytes, snapshot.memory, cursor,
                  SaturatingSubtract(snapshot.Reserved(), snapshot.kept_bytes));
  listeners_.Notify();
  co_return reservation;
}

}  // namespace gpukeeper
