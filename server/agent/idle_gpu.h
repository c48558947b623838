#ifndef GPUKEEPER_SERVER_AGENT_IDLE_GPU_H_
#define GPUKEEPER_SERVER_AGENT_IDLE_GPU_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/base/error.h"
#include "core/cuda/context.h"
#include "server/agent/hooks/pause.h"

namespace gpukeeper::agent {

// Finds a moment at which a framework can free memory without harm. cudaFree waits for all GPU work
// and blocks the job's other CUDA calls meanwhile, so it never returns if that work waits for the
// job's next step. The job is therefore paused, and its contexts must be seen to end their work.
// Asking them would break a graph capture, so there must be none.
//
// For one thread at a time, which must have relaxed its capture mode.
class IdleGpuWait {
 public:
  // Where captures cannot be counted, only a job that `may_synchronize` has its contexts asked.
  IdleGpuWait(std::vector<cuda::ContextRef> contexts, bool may_synchronize);

  // Pauses the job until End, and waits a while. Then take and release each lock that freeing
  // needs, so that a paused thread gives it up, and repeat until ConfirmIdle. Call it without the
  // GIL. After a failure the job runs on.
  Result<> Step(int (*holds_gil)());
  // Call it once those locks have been taken. Whether the job's GPU work has been seen to end, and
  // no call has been let through since.
  bool ConfirmIdle();
  // Lets the job run on.
  void End() { attempt_.reset(); }

  // Fails where Step is known to. It pauses only a job that has long made no CUDA call, and breaks
  // no capture.
  Result<> Predict();

 private:
  using Clock = std::chrono::steady_clock;

  struct Attempt {
    std::unique_ptr<Pause> pause;
    // Pause::CallsLetThrough as of the last Step, and as of when the GPU was seen idle.
    std::optional<uint64_t> calls_seen;
    std::optional<uint64_t> idle_after_calls;
  };

  Result<> CheckSupported() const;
  // False if captures cannot be counted, and the job allows that.
  Result<bool> CheckNoCapture() const;
  Result<> AwaitIdle(bool is_dry_run) const;

  std::vector<cuda::ContextRef> contexts_;
  bool may_synchronize_;
  // For all attempts together.
  Clock::time_point deadline_;
  std::optional<Attempt> attempt_;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_IDLE_GPU_H_
