#include "server/agent/idle_gpu.h"

#include <atomic>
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

std::atomic<bool> driver_lacks_count = false;

std::unexpected<Error> FailWithUncountedCaptures() {
  return Fail(
      Reason::kUnsupported,
      "This driver's graph captures cannot be counted, and asking whether the job's GPU work "
      "has ended would break one. A job that captures no graphs can add 'synchronize' to "
      "GPUKEEPER_ALLOW.");
}

Result<uint32_t> CountCaptures(const cuda::ContextRef& context) {
  // Only a pause's owner uses it. A task may outlast the process's exit handlers.
  static const cuda::CaptureCounter* counter = nullptr;
  if (counter == nullptr) {
    Result<cuda::CaptureCounter> found = cuda::CaptureCounter::Find(context);
    driver_lacks_count = !found && found.error().reason == Reason::kUnsupported;
    if (!found) return std::unexpected(found.error());
    counter = new cuda::CaptureCounter(*std::move(found));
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
  } else if (const Result<> idle = AwaitIdle(/*is_dry_run=*/false); idle) {
    attempt_->idle_after_calls = calls;
  } else {
    End();
    return idle;
  }
  Pause::SetOpen(true);
  return {};
}

Result<bool> IdleGpuWait::CheckNoCapture() const {
  bool is_sure = true;
  for (const cuda::ContextRef& context : contexts_) {
    const Result<uint32_t> captures = CountCaptures(context);
    if (!captures && captures.error().reason != Reason::kUnsupported)
      return std::unexpected(captures.error());
    if (captures.value_or(0) > 0) return Fail(Reason::kBusy, "A CUDA graph is being captured.");
    is_sure &= captures.has_value();
  }
  if (!is_sure && !may_synchronize_) return FailWithUncountedCaptures();
  return is_sure;
}

Result<> IdleGpuWait::AwaitIdle(bool is_dry_run) const {
  const uint64_t calls = Pause::CallsLetThrough();
  if (!Pause::AwaitQuiet(deadline_)) return FailWithWorkUnderWay();
  GK_ASSIGN(const bool is_sure, CheckNoCapture());
  if (!is_sure && is_dry_run) return {};
  for (const cuda::ContextRef& context : contexts_) {
    if (Pause::CallsLetThrough() != calls) return FailWithWorkUnderWay();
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
  if (driver_lacks_count && !may_synchronize_) return FailWithUncountedCaptures();
  // Otherwise its work has already had as long as a pause would give it.
  if (Clock::now() < LastCall() + kMaxPauseOfJob) return {};
  const std::unique_ptr<Pause> pause = Pause::Begin();
  deadline_ = Clock::now() + kMaxPauseForDryRun;
  return pause ? AwaitIdle(/*is_dry_run=*/true) : Result<>();
}

}  // namespace gpukeeper::agent
