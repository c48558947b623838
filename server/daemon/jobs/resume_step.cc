#include "server/daemon/jobs/resume_step.h"

#include <chrono>
#include <utility>

#include "common/units.h"
#include "core/base/bytes.h"

namespace gpukeeper {
namespace {

constexpr std::chrono::seconds kResumeWriteTimeout{2};

// A restore that waits for room can outlast the GPU's lock, and the daemon. Two at once could each
// hold a part of what the other needs.
Result<> CheckNoRestoreWaits(const Journal& journal, const Sampler& sampler,
                             const std::string& gpu) {
  for (const auto& [other, suspension] : journal.suspensions) {
    if (suspension.state != SuspensionRecord::State::kResuming || suspension.gpu != gpu ||
        !IsOnItsGpu(sampler, suspension, {}))
      continue;
    return Fail(Reason::kBusy, "The restore of process {} has not ended. Try again later.",
                other.pid);
  }
  return {};
}

}  // namespace

bool IsOnItsGpu(const Sampler& sampler, const SuspensionRecord& suspension,
                Clock::time_point since) {
  const DeviceStatus* device = sampler.Find(suspension.gpu);
  if (device == nullptr || !device->processes || !device->memory ||
      device->memory->time.steady < since)
    return false;
  const auto found = device->processes->find(suspension.process.pid);
  return found != device->processes->end() && found->second.bytes > 0U;
}

Async<> ResumeStep::Check(ProcessKey process) {
  GK_CO_TRY(co_await recovery_->CorrectFromMark(process));
  GK_CO_TRY(co_await CheckRoom(process));
  co_return Result<>();
}

Async<> ResumeStep::Run(ProcessKey process, CheckWanted check_wanted) {
  using enum SuspensionRecord::State;
  GK_CO_TRY(co_await Check(process));
  GK_CO_ASSIGN(const SuspensionRecord suspension, RecordOf(process));
  // All that is slow comes before the last reading.
  Checkpointer driver(*proc_, *launcher_, process);
  GK_CO_TRY(co_await driver.Take(cuda::CheckpointStep::kGetReady));
  GK_CO_ASSIGN(GpuLocks::Held lock,
               co_await admission_->locks().Lock(std::vector(1, suspension.gpu), kNoDeadline));
  GK_CO_TRY(co_await CheckRoom(process));
  GK_CO_TRY(CheckNoRestoreWaits(records_->journal(), *sampler_, suspension.gpu));
  GK_CO_TRY(check_wanted());
  SetState(process, kResuming, std::nullopt);
  // A disk that fails must not keep a process frozen.
  std::ignore = co_await records_->Saved().Wait(Clock::now() + kResumeWriteTimeout);
  if (const Result<> fits = co_await CheckRoomStays(suspension); !fits) {
    SetState(process, kSuspended, fits.error());
    co_return fits;
  }
  {
    const Result<Cleanup> hold = co_await admission_->HoldForRestore(suspension);
    if (!hold && hold.error().reason == Reason::kOutOfMemory) {
      const Result<> refused = Fail(
          Reason::kOutOfMemory,
          "Process {} stays suspended: others have just taken memory that it needs.", process.pid);
      SetState(process, kSuspended, refused.error());
      co_return refused;
    }
    // If a program takes any of the room from here on, the restore waits at the agent's gate.
    GK_CO_TRY(co_await driver.Take(cuda::CheckpointStep::kResume));
  }
  lock.clear();
  co_await table_->End(process);
  co_return Result<>();
}

Result<SuspensionRecord> ResumeStep::RecordOf(const ProcessKey& process) const {
  if (const SuspensionRecord* suspension = table_->Find(process)) return *suspension;
  return Fail(Reason::kNotFound, "Process {} is no longer suspended.", process.pid);
}

// Without the gate, a restore that finds the GPU full loses the process. So others' use must be
// steady.
Async<> ResumeStep::CheckRoomStays(SuspensionRecord suspension) {
  constexpr int kSteadyReadings = 5;
  // The memory to spare must be this many times the growth that the readings saw.
  constexpr uint64_t kGrowthFactor = 16;
  GK_CO_ASSIGN(uint64_t last_free_bytes, co_await CheckRoom(suspension.process));
  uint64_t taken_bytes = 0;
  for (int readings = 0; readings < kSteadyReadings && !suspension.has_gate; ++readings) {
    co_await Sleep(std::chrono::milliseconds(50));
    GK_CO_ASSIGN(const uint64_t free_bytes, co_await CheckRoom(suspension.process));
    taken_bytes += SaturatingSubtract(std::exchange(last_free_bytes, free_bytes), free_bytes);
    if (taken_bytes * kGrowthFactor <= SaturatingSubtract(free_bytes, suspension.size_bytes))
      continue;
    co_return Fail(Reason::kBusy,
                   "Others on the GPU have just taken {}, and could take the room during the "
                   "restore. Process {} stays suspended: try again later.",
                   FormatBytes(taken_bytes), suspension.process.pid);
  }
  co_return Result<>();
}

Async<uint64_t> ResumeStep::CheckRoom(ProcessKey process) {
  GK_CO_ASSIGN(const SuspensionRecord suspension, RecordOf(process));
  GK_CO_TRY(CheckGpuIsSound(sampler_->HealthOf(suspension.gpu), Reason::kNotSchedulable));
  co_return co_await admission_->CheckRoomToResume(suspension);
}

void ResumeStep::SetState(const ProcessKey& process, SuspensionRecord::State state,
                          std::optional<Error> error) {
  table_->Change(process, [&](SuspensionRecord& suspension) {
    suspension.state = state;
    suspension.error = error;
  });
}

}  // namespace gpukeeper
