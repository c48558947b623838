#include "core/cuda/checkpoint.h"

#include <algorithm>
#include <climits>

namespace gpukeeper::cuda {

Result<CheckpointState> CheckpointTarget::State() const {
  CUprocessState state{};
  Result<> read =
      driver_->Call(Attempt("ask for the state of"), &Api::CheckpointProcessGetState, pid_, &state);
  if (!read && read.error().driver_error == "CUDA_ERROR_OPERATING_SYSTEM") {
    read.error().reason = Reason::kDriverAccessDenied;
    read.error().message += " Another user's process takes CAP_SYS_PTRACE and CAP_DAC_OVERRIDE.";
  }
  GK_TRY(read);
  switch (state) {
    case CU_PROCESS_STATE_RUNNING:
      return CheckpointState::kRunning;
    case CU_PROCESS_STATE_LOCKED:
      return CheckpointState::kLocked;
    case CU_PROCESS_STATE_CHECKPOINTED:
      return CheckpointState::kCheckpointed;
    case CU_PROCESS_STATE_FAILED:
      return CheckpointState::kFailed;
  }
  return Fail(Reason::kUnsupported, "Process {} is in a state that only a later release knows.",
              pid_);
}

Result<> CheckpointTarget::Suspend(std::chrono::milliseconds lock_timeout) const {
  GK_ASSIGN(const CheckpointState state, UsableState());
  if (state == CheckpointState::kCheckpointed) return {};
  if (state == CheckpointState::kRunning) GK_TRY(Lock(lock_timeout));
  CUcheckpointCheckpointArgs arguments{};
  Result<> moved =
      driver_->Call(Attempt("checkpoint"), &Api::CheckpointProcessCheckpoint, pid_, &arguments);
  if (moved) return {};
  const Result<> aborted = Abort();
  moved.error().message += " " + (aborted ? "It is running again." : aborted.error().message);
  if (!aborted) moved.error().reason = aborted.error().reason;
  return moved;
}

Result<> CheckpointTarget::Resume() const {
  GK_ASSIGN(const CheckpointState state, UsableState());
  if (state == CheckpointState::kRunning) return {};
  if (state == CheckpointState::kCheckpointed) {
    CUcheckpointRestoreArgs arguments{};
    GK_TRY(driver_->Call(Attempt("restore"), &Api::CheckpointProcessRestore, pid_, &arguments));
  }
  return Unlock();
}

Result<> CheckpointTarget::Abort() const {
  GK_ASSIGN(const CheckpointState state, UsableState());
  if (state == CheckpointState::kCheckpointed)
    return Fail(Reason::kInUse, "Process {} is checkpointed, and must be resumed.", pid_);
  return state == CheckpointState::kLocked ? Unlock() : Result<>();
}

Result<CheckpointState> CheckpointTarget::UsableState() const {
  GK_ASSIGN(const CheckpointState state, State());
  if (state != CheckpointState::kFailed) return state;
  return Fail(Reason::kProcessFailed, "The driver has given process {} up. It must be restarted.",
              pid_);
}

Result<> CheckpointTarget::Lock(std::chrono::milliseconds timeout) const {
  // 0 would wait for ever.
  CUcheckpointLockArgs arguments{
      .timeoutMs = static_cast<unsigned>(std::clamp<int64_t>(timeout.count(), 1, UINT_MAX))};
  Result<> locked = driver_->Call(Attempt("lock"), &Api::CheckpointProcessLock, pid_, &arguments);
  if (!locked && locked.error().driver_error == "CUDA_ERROR_NOT_READY") {
    locked.error().reason = Reason::kBusy;
    locked.error().message += " Its GPU work did not end in time, and it runs on.";
  }
  return locked;
}

Result<> CheckpointTarget::Unlock() const {
  CUcheckpointUnlockArgs arguments{};
  return driver_->Call(Attempt("unlock"), &Api::CheckpointProcessUnlock, pid_, &arguments);
}

std::string CheckpointTarget::Attempt(std::string_view verb) const {
  return std::format("{} process {}", verb, pid_);
}

}  // namespace gpukeeper::cuda
