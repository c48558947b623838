#ifndef GPUKEEPER_SERVER_AGENT_IDLE_GPU_H_
#define GPUKEEPER_SERVER_AGENT_IDLE_GPU_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/cuda/context.h"
#include "server/agent/hooks/pause.h"

namespace gpukeeper::agent {

// Finds a moment at which a framework can free memory without harm. cudaFree waits for all GPU work
// and blocks the job's other CUDA calls meanwhile, so it never returns if a kernel waits for the
// job's next step. The job is therefore paused, and its GPU work must be seen to end.
//
// Every driver call that tells whether a whole context is idle would break a graph capture. So the
// daemon reads that from NVML's samples. For one thread, which must have relaxed its capture mode.
class IdleGpuWait {
 public:
  struct Gpu {
    std::string uuid;
    cuda::ContextRef context;
  };

  // Where NVML has no samples, a job that `may_synchronize` has its contexts asked after all.
  IdleGpuWait(std::vector<Gpu> gpus, bool may_synchronize);

  // Pauses the job until End, and waits a while. Then take and release each lock that freeing
  // needs, so that a paused thread gives it up, and repeat until IsIdle. Call it without the GIL.
  // After a failure the job runs on.
  Result<> Step();
  // Call it once those locks have been taken. Whether the job's GPU work has been seen to end, and
  // no call has been let through since.
  bool IsIdle() const;
  // Lets the job run on.
  void End() { attempt_.reset(); }

  // Fails where Step surely would. It neither pauses nor waits.
  Result<> Predict() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Attempt {
    Attempt();

    Pause pause;

    // Pause::CallsLetThrough as of the last Step, and as of when the GPU was seen idle.
    std::optional<uint64_t> calls_seen;
    std::optional<uint64_t> idle_after_calls;
  };

  Result<> AwaitIdle() const;
  // Returns whether it saw kernels meanwhile.
  Result<bool> AwaitIdle(const Gpu& gpu, Clock::time_point last_call) const;
  // Sleeps until `done`, or fails at the deadline.
  Result<> Poll(const auto& done) const;

  std::vector<Gpu> gpus_;
  bool may_synchronize_;
  // For all attempts together.
  Clock::time_point deadline_;
  std::optional<Attempt> attempt_;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_IDLE_GPU_H_
