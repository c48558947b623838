#ifndef GPUKEEPER_CORE_CUDA_CHECKPOINT_H_
#define GPUKEEPER_CORE_CUDA_CHECKPOINT_H_

#include <sys/types.h>

#include <chrono>

#include "core/cuda/checkpoint_state.h"
#include "core/cuda/driver.h"

namespace gpukeeper::cuda {

// Another process, whose GPU memory can be moved to its host memory and back. It needs driver 570.
// A step can hang for good, so take it in a process that can be ended.
//
// For a process of another user, the caller needs CAP_SYS_PTRACE and CAP_DAC_OVERRIDE. Without
// them, State fails with kDriverAccessDenied and harms nothing. Ask for that first.
class CheckpointTarget {
 public:
  // The pid is in the caller's namespace.
  CheckpointTarget(const Driver& driver, pid_t pid) : driver_(&driver), pid_(pid) {}

  Result<CheckpointState> State() const;
  // The first half of Suspend, for a running process. What it has on the GPU then stays the same.
  Result<> Lock(std::chrono::milliseconds timeout) const;

  // A step that was taken before is not repeated, so each of the three finishes what a caller that
  // crashed had begun. They fail with kProcessFailed for a process in kFailed.

  // The process's CUDA calls block from here until Resume or Abort. If its GPU work does not end
  // within `lock_timeout`, or the checkpoint fails, it is left running. The caller must know that
  // it has no managed or IPC memory and uses no NCCL, and that the host has room.
  Result<> Suspend(std::chrono::milliseconds lock_timeout) const;
  // The memory must be free: a restore that does not fit loses the process for good.
  Result<> Resume() const;
  // Unlocks a process that is only locked. Fails with kInUse for one that needs Resume.
  Result<> Abort() const;

 private:
  Result<CheckpointState> UsableState() const;
  Result<> Unlock() const;
  std::string Attempt(std::string_view verb) const;

  const Driver* driver_;
  pid_t pid_;
};

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_CHECKPOINT_H_
