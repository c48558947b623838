#include <chrono>
#include <mutex>
#include <thread>

#include "simulator/cuda/checkpoint_thread.h"
#include "simulator/cuda/process.h"

namespace gpukeeper::sim {
namespace {

bool UsesGpuWith(const Node& node, const ProcessState& target, GpuFault fault) {
  for (int gpu = 0; gpu < kMaxDevices; ++gpu) {
    if (target.contexts.at(gpu) > 0 && node.fault(gpu) == fault) return true;
  }
  return false;
}

// False if the process ends first.
bool AwaitCheckpointThread(const Node& node, int pid, const ProcessState& target) {
  while (target.step != CheckpointStep::kNone) {
    if (node.FindProcess(pid) != &target) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

CUresult TakeStep(const Node& node, int pid, ProcessState& target, CheckpointStep step) {
  RequestStep(target, step);
  for (int gpu = 0; gpu < kMaxDevices; ++gpu) {
    if (target.contexts.at(gpu) > 0) ++node.state(gpu).begun_steps;
  }
  if (!AwaitCheckpointThread(node, pid, target)) return CUDA_ERROR_OPERATING_SYSTEM;
  const Phase done = step == CheckpointStep::kCheckpoint ? Phase::kCheckpointed : Phase::kLocked;
  return target.phase != done ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

// Runs `step` on another process, if that is in the phase that the step needs.
CUresult WithTarget(int pid, std::optional<Phase> needed,
                    const std::function<CUresult(const Node&, ProcessState&)>& step) {
  // As on a real driver, the caller need not have initialized CUDA.
  static const Node* node = Node::FromEnvironment().release();
  static std::mutex& mutex = *new std::mutex;
  const std::scoped_lock lock(mutex);
  ProcessState* target = node != nullptr ? node->FindProcess(pid) : nullptr;
  if (target == nullptr) return CUDA_ERROR_NOT_INITIALIZED;
  if (UsesGpuWith(*node, *target, GpuFault::kCheckpointDenied)) return CUDA_ERROR_OPERATING_SYSTEM;
  if (!AwaitCheckpointThread(*node, pid, *target)) return CUDA_ERROR_OPERATING_SYSTEM;
  if (needed && target->phase != *needed) return CUDA_ERROR_ILLEGAL_STATE;
  return step(*node, *target);
}

// False if the GPU still hangs, or its kernels still wait, after the timeout. 0 is none.
bool AwaitGpus(const Node& node, const ProcessState& target, unsigned timeout_ms = 0) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(timeout_ms);
  while (UsesGpuWith(node, target, GpuFault::kHang) ||
         (target.phase == Phase::kRunning && UsesGpuWith(node, target, GpuFault::kKernelsWait))) {
    if (timeout_ms != 0 && std::chrono::steady_clock::now() >= end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

void AwaitStep(const Node& node, const ProcessState& target) {
  for (int gpu = 0; gpu < kMaxDevices; ++gpu) {
    if (target.contexts.at(gpu) > 0 && node.fault(gpu) == GpuFault::kCheckpointStalls)
      ++node.state(gpu).stalled_steps;
  }
  while (UsesGpuWith(node, target, GpuFault::kCheckpointStalls))
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  AwaitGpus(node, target);
}

}  // namespace

extern "C" {

CUresult cuCheckpointProcessGetState(int pid, CUprocessState* out) {
  return WithTarget(pid, std::nullopt, [&](const Node&, const ProcessState& target) {
    return Answer(out, static_cast<CUprocessState>(target.phase.load()));
  });
}

CUresult cuCheckpointProcessLock(int pid, CUcheckpointLockArgs* arguments) {
  return WithTarget(pid, Phase::kRunning, [&](const Node& node, ProcessState& target) {
    if (!AwaitGpus(node, target, arguments != nullptr ? arguments->timeoutMs : 0))
      return CUDA_ERROR_NOT_READY;
    target.phase = Phase::kLocked;
    return CUDA_SUCCESS;
  });
}

CUresult cuCheckpointProcessCheckpoint(int pid, CUcheckpointCheckpointArgs* /*arguments*/) {
  return WithTarget(pid, Phase::kLocked, [pid](const Node& node, ProcessState& target) {
    AwaitStep(node, target);
    if (UsesGpuWith(node, target, GpuFault::kCheckpointFails)) return CUDA_ERROR_NOT_SUPPORTED;
    if (!UsesGpuWith(node, target, GpuFault::kCheckpointBreaks))
      return TakeStep(node, pid, target, CheckpointStep::kCheckpoint);
    target.phase = Phase::kFailed;
    return CUDA_ERROR_UNKNOWN;
  });
}

CUresult cuCheckpointProcessRestore(int pid, CUcheckpointRestoreArgs* /*arguments*/) {
  return WithTarget(pid, Phase::kCheckpointed, [pid](const Node& node, ProcessState& target) {
    AwaitStep(node, target);
    if (!UsesGpuWith(node, target, GpuFault::kCheckpointBreaks))
      return TakeStep(node, pid, target, CheckpointStep::kRestore);
    target.phase = Phase::kFailed;
    return CUDA_ERROR_UNKNOWN;
  });
}

CUresult cuCheckpointProcessUnlock(int pid, CUcheckpointUnlockArgs* /*arguments*/) {
  return WithTarget(pid, Phase::kLocked, [](const Node&, ProcessState& target) {
    target.phase = Phase::kRunning;
    return CUDA_SUCCESS;
  });
}

}  // extern "C"

}  // namespace gpukeeper::sim
