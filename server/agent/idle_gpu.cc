#include "server/agent/idle_gpu.h"

#include <algorithm>
#include <thread>

#include "core/cuda/stream.h"
#include "server/agent/hooks/barrier.h"
#include "server/agent/hooks/last_call.h"
#include "server/agent/link.h"
#include "server/agent/python_api.h"

namespace gpukeeper::agent {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kMaxPauseOfJob{1500};
constexpr milliseconds kIdlePollPeriod{10};
// NVML samples at least this often, and rounds to a percent.
constexpr milliseconds kLongestSamplePeriod{1100};
constexpr milliseconds kShortestVisibleKernel{100};

std::unexpected<Error> FailWithWorkUnderWay() {
  return Fail(Reason::kBusy,
              "Its GPU work did not end, and may wait for the job's next step, which freeing "
              "memory would block.");
}

std::unexpected<Error> FailWithoutSamples() {
  return Fail(
      Reason::kUnsupported,
      "NVML cannot tell whether its kernels have ended, as under MIG or MPS, and freeing "
      "memory under them could hang the job. It can allow 'synchronize' to be asked itself.");
}

Result<> CheckCanPause() {
  if (HasBarrier()) return {};
  return Fail(Reason::kUnsupported,
              "The agent cannot hold this driver's calls, so freeing memory could hang the job.");
}

// In NVML's time. Any later sample shows a kernel that has run since the call.
int64_t FirstTellingSample(std::chrono::steady_clock::time_point last_call) {
  const auto now = std::chrono::steady_clock::now();
  const auto from_now = std::max<std::chrono::nanoseconds>(last_call + kShortestVisibleKernel - now,
                                                           -kLongestSamplePeriod);
  const auto wall_time = std::chrono::system_clock::now() + from_now;
  return std::chrono::floor<std::chrono::microseconds>(wall_time).time_since_epoch().count();
}

}  // namespace

Result<> IdleGpuWait::Poll(const auto& done) const {
  while (Clock::now() < deadline_) {
    GK_ASSIGN(const bool is_done, done());
    if (is_done) return {};
    std::this_thread::sleep_for(kIdlePollPeriod);
  }
  return FailWithWorkUnderWay();
}

IdleGpuWait::IdleGpuWait(std::vector<Gpu> gpus, bool may_synchronize)
    : gpus_(std::move(gpus)),
      may_synchronize_(may_synchronize),
      deadline_(Clock::now() + kMaxPauseOfJob) {}

IdleGpuWait::Attempt::Attempt() : pause(PythonApi().holds_gil) {}

bool IdleGpuWait::IsIdle() const {
  if (!attempt_) return false;
  Pause::NoteLocksTaken();
  return attempt_->idle_after_calls == Pause::CallsLetThrough();
}

Result<> IdleGpuWait::Step() {
  GK_TRY(CheckCanPause());
  if (!attempt_) attempt_.emplace();
  Pause::SetStrict(true);
  const Cleanup relax([] { Pause::SetStrict(false); });

  const uint64_t calls = Pause::CallsLetThrough();
  if (std::exchange(attempt_->calls_seen, calls) != calls && Clock::now() < deadline_) {
    // The job's threads run on to the barrier. Those that hold a lock there show up next.
    std::this_thread::sleep_for(milliseconds(1));
    return {};
  }
  const Result<> idle = AwaitIdle();
  attempt_->idle_after_calls = calls;
  if (!idle) End();
  return idle;
}

Result<> IdleGpuWait::AwaitIdle() const {
  const bool had_call_under_way = Pause::HasCallUnderWay();
  GK_TRY(Poll([] { return Result<bool>(!Pause::HasCallUnderWay()); }));
  for (Clock::time_point since = had_call_under_way ? Clock::now() : LastCall();;
       since = Clock::now()) {
    bool saw_kernels = false;
    for (const Gpu& gpu : gpus_) {
      GK_ASSIGN(const bool was_busy, AwaitIdle(gpu, since));
      saw_kernels |= was_busy;
    }
    // The end of one GPU's work can start another's.
    if (!saw_kernels || gpus_.size() == 1) return {};
  }
}

Result<bool> IdleGpuWait::AwaitIdle(const Gpu& gpu, Clock::time_point last_call) const {
  // This also sees work that waits and runs no kernel, which NVML misses.
  GK_TRY(Poll([&] { return cuda::AreBlockingStreamsIdle(gpu.context); }));
  wire::KernelQueryT query{.gpu = gpu.uuid, .after_us = FirstTellingSample(last_call)};
  std::optional<cuda::WorkMarker> marker;
  bool saw_kernels = false;
  const Result<> idle = Poll([&]() -> Result<bool> {
    if (marker) return marker->IsReached();
    GK_ASSIGN(const wire::KernelReportT report, AskAboutKernels(query, deadline_));
    query.after_us = std::max(query.after_us, report.sampled_us);
    saw_kernels |= report.state == wire::KernelState::Running;
    if (report.state != wire::KernelState::Unknown) return report.state == wire::KernelState::Idle;
    if (!may_synchronize_) return FailWithoutSamples();
    GK_ASSIGN(marker, cuda::WorkMarker::Record(gpu.context));
    return marker->IsReached();
  });
  return idle.transform([&] { return saw_kernels; });
}

Result<> IdleGpuWait::Predict() const {
  GK_TRY(CheckCanPause());
  const Clock::time_point last_call = LastCall();
  for (const Gpu& gpu : gpus_) {
    GK_ASSIGN(const wire::KernelReportT report,
              AskAboutKernels({.gpu = gpu.uuid, .after_us = FirstTellingSample(last_call)},
                              Clock::now() + kMaxPauseOfJob));
    if (report.state == wire::KernelState::Unknown && !may_synchronize_)
      return FailWithoutSamples();
    // Its kernels have already had as long as a pause would give them.
    if (report.state == wire::KernelState::Running &&
        Clock::now() > last_call + kMaxPauseOfJob + kLongestSamplePeriod)
      return FailWithWorkUnderWay();
  }
  return {};
}

}  // namespace gpukeeper::agent
