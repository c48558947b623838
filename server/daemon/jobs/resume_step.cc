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
  const DeviceStatus* device = sampler.Find(gpu);
  if (device == nullptr || !device->processes) return {};
  for (const auto& [other, suspension] : journal.suspensions) {
    if (suspension.state != SuspensionRecord::State::kResuming ||
        !device->processes->contains(other.pid))
      continue;
    return Fail(Reason::kBusy, "The restore of process {} has not ended. Try again later.",
                other.pid);
  }
  return {};
}

}  // namespace

Async<> ResumeStep::Check(ProcessKey process) {
  GK_CO_TRY(co_await recovery_->CorrectFromMark(process));
  co_return co_await CheckRoom(process);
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
  if (const Result<> fits = co_await CheckRoom(process); !fits) {
    SetState(process, kSuspended, fits.error());
    co_return fits;
  }
  // If a program takes the room from here on, the restore waits at the agent's gate.
  GK_CO_TRY(co_await driver.Take(cuda::CheckpointStep::kResume));
  lock.clear();
  co_await table_->End(process);
  co_return Result<>();
}

Result<SuspensionRecord> ResumeStep::RecordOf(const ProcessKey& process) const {
  if (const SuspensionRecord* suspension = table_->Find(process)) return *suspension;
  return Fail(Reason::kNotFound, "Process {} is no longer suspended.", process.pid);
}

Async<> ResumeStep::CheckRoom(ProcessKey process) {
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
