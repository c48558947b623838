#include "server/agent/idle_gpu.h"

#include <thread>
#include <utility>

#include "core/cuda/capture_counter.h"
#include "core/cuda/stream.h"
#include "server/agent/hooks/barrier.h"
#include "server/agent/hooks/last_call.h"

namespace gpukeeper::agent {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kMaxPauseOfJob{1500};
constexpr milliseconds kMaxPauseForDryRun{50};

std::unexpected<Error> FailWithWorkUnderWay() {
  return Fail(Reason::kBusy,
              "Its GPU work did not end, and may wait for the job's next step, which freeing "
              "memory would block.");
}

Result<uint32_t> CountCaptures(const cuda::ContextRef& context) {
  // Only a pause's owner uses it. A task may outlast the process's exit handlers.
  static auto& counter = *new std::optional<cuda::CaptureCounter>;
  if (!counter) {
    GK_ASSIGN(counter, cuda::CaptureCounter::Find(context));
  }
  return counter->Read(context);
}

}  // namespace

IdleGpuWait::IdleGpuWait(std::vector<cuda::ContextRef> contexts, bool may_synchronize)
    : contexts_(std::move(contexts)),
      may_synchronize_(may_synchronize),
      deadline_(Clock::now() + kMaxPauseOfJob) {}

Result<> IdleGpuWait::CheckSupported() const {
  if (!HasBarrier()) {
    return Fail(Reason::kUnsupported,
                "The agent cannot hold this driver's calls, so freeing memory could hang the job.");
  }
  if (contexts_.front().driver().version() >= 12050) return {};
  return Fail(Reason::kDriverTooOld,
              "A driver before 555 cannot tell whether the job's GPU work has ended, and freeing "
              "memory under that work could hang the job.");
}

bool IdleGpuWait::ConfirmIdle() {
  if (!attempt_) return false;
  Pause::NoteLocksTaken();
  return attempt_->idle_after_calls == Pause::CallsLetThrough();
}

Result<> IdleGpuWait::Step(int (*holds_gil)()) {
  GK_TRY(CheckSupported());
  if (!attempt_) {
    std::unique_ptr<Pause> pause = Pause::Begin(holds_gil);
    if (!pause) return Fail(Reason::kBusy, "Another release is under way. Try again later.");
    attempt_.emplace(std::move(pause));
  }
  Pause::SetOpen(false);
  const uint64_t calls = Pause::CallsLetThrough();
  if (std::exchange(attempt_->calls_seen, calls) != calls && Clock::now() < deadline_) {
    // The job's threads run on to the barrier. Those that hold a lock there show up next.
    std::this_thread::sleep_for(milliseconds(1));
  } else if (const Result<> idle = AwaitIdle(); idle) {
    attempt_->idle_after_calls = calls;
  } else {
    End();
    return idle;
  }
  Pause::SetOpen(true);
  return {};
}

Result<> IdleGpuWait::CheckNoCapture() const {
  for (const cuda::ContextRef& context : contexts_) {
    const Result<uint32_t> captures = CountCaptures(context);
    if (captures.value_or(0) > 0) return Fail(Reason::kBusy, "A CUDA graph is being captured.");
    if (captures || may_synchronize_) continue;
    return Fail(Reason::kUnsupported,
                "{} Asking whether the job's GPU work has ended could break a capture. A job that "
                "captures no graphs can add 'synchronize' to GPUKEEPER_ALLOW.",
                captures.error().message);
  }
  return {};
}

Result<> IdleGpuWait::AwaitIdle() const {
  if (!Pause::AwaitQuiet(deadline_)) return FailWithWorkUnderWay();
  GK_TRY(CheckNoCapture());
  for (const cuda::ContextRef& context : contexts_) {
    GK_ASSIGN(const cuda::WorkMarker marker, cuda::WorkMarker::Record(context));
    while (true) {
      GK_ASSIGN(const bool is_reached, marker.IsReached());
      if (is_reached) break;
      if (Clock::now() >= deadline_) return FailWithWorkUnderWay();
      std::this_thread::sleep_for(milliseconds(1));
    }
  }
  return {};
}

Result<> IdleGpuWait::Predict() {
  GK_TRY(CheckSupported());
  // Otherwise its work has already had as long as a pause would give it.
  if (Clock::now() < LastCall() + kMaxPauseOfJob) return {};
  const std::unique_ptr<Pause> pause = Pause::Begin();
  deadline_ = Clock::now() + kMaxPauseForDryRun;
  return pause ? AwaitIdle() : Result<>();
}

}  // namespace gpukeeper::agent
