#include "server/daemon/suspension/suspender.h"

#include <chrono>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/log/log.h"
#include "server/daemon/suspension/resume.h"
#include "server/daemon/suspension/suspension_book.h"

namespace gpukeeper {
namespace {

using State = SuspensionRecord::State;

// Waiting for room costs only readings. Any other try costs a worker.
Clock::duration RestAfter(const Result<Suspended>& outcome) {
  if (outcome || outcome.error().reason == Reason::kOutOfMemory)
    return std::chrono::milliseconds(100);
  return std::chrono::seconds(outcome.error().reason == Reason::kBusy ? 1 : 5);
}

}  // namespace

Async<Suspended> Suspender::Suspend(ProcessKey process, SuspendOptions options, Deadline deadline) {
  return JoinOrStart(process, Kind::kSuspend, std::move(options), deadline);
}

Async<> Suspender::Resume(ProcessKey process, Deadline deadline) {
  GK_CO_TRY(co_await JoinOrStart(process, Kind::kResume, SuspendOptions(), deadline));
  co_return Result<>();
}

Async<Suspended> Suspender::CheckSuspend(ProcessKey process) const {
  GK_CO_ASSIGN(const SuspensionRecord* suspension, FindAtRest(process));
  if (suspension != nullptr) co_return Suspended{.moved_bytes = suspension->size_bytes};
  co_return co_await EstimateSuspension(*node_, process);
}

Async<> Suspender::CheckResume(ProcessKey process) const {
  GK_CO_ASSIGN(const SuspensionRecord* suspension, FindAtRest(process));
  if (suspension != nullptr) GK_CO_TRY(co_await CheckRoomToResume(*node_, process));
  co_return Result<>();
}

asio::awaitable<void> Suspender::Shutdown() {
  stopping_ = true;
  LOG_IF(INFO, !work_.empty()) << "Waiting for a suspension or a resumption to end its step.";
  while (!work_.empty()) {
    const Promise<Suspended> outcome = work_.begin()->second.outcome;
    std::ignore = co_await outcome.Wait(kNoDeadline);
  }
}

Result<> Suspender::CheckNotStopping() const {
  if (stopping_)
    return Fail(Reason::kShuttingDown, "The daemon is shutting down. Try again later.");
  return {};
}

Async<Suspended> Suspender::JoinOrStart(ProcessKey process, Kind kind, SuspendOptions options,
                                        Deadline deadline) {
  while (work_.contains(process)) {
    const Work other = work_.at(process);
    const Result<Suspended> outcome = co_await other.outcome.Wait(deadline);
    if (other.kind == kind || !other.outcome.done()) co_return outcome;
  }
  GK_CO_TRY(CheckNotStopping());
  const Promise<Suspended> outcome = Start(process, kind, std::move(options));
  co_return co_await outcome.Wait(deadline);
}

Promise<Suspended> Suspender::Start(const ProcessKey& process, Kind kind, SuspendOptions options) {
  const Promise<Suspended> outcome = work_.emplace(process, Work{kind}).first->second.outcome;
  Spawn(node_->loop, [this, process, kind, outcome, options = std::move(options)]() -> Async<> {
    const Result<Suspended> result = co_await Run(process, kind, options);
    work_.erase(process);
    if (result) rests_[process].since = Clock::now();
    rests_[process].until = Clock::now() + RestAfter(result);
    outcome.Resolve(result);
    bell_.Ring();
    co_return Result<>();
  });
  return outcome;
}

Async<Suspended> Suspender::Run(ProcessKey process, Kind kind, SuspendOptions options) {
  GK_CO_TRY(co_await node_->host.CheckPids());
  if (kind == Kind::kSettle || IsInDoubt(process))
    GK_CO_TRY(co_await recovery_.Settle(process, std::nullopt));
  if (kind == Kind::kSuspend) co_return co_await RunSuspend(process, std::move(options));
  if (kind == Kind::kResume) GK_CO_TRY(co_await RunResume(process));
  co_return Suspended();
}

Async<Suspended> Suspender::RunSuspend(ProcessKey process, SuspendOptions options) {
  GK_CO_ASSIGN(const SuspensionRecord* suspension, FindAtRest(process));
  if (suspension != nullptr) co_return Suspended{.moved_bytes = suspension->size_bytes};
  const CheckWanted check_wanted = [this, id = options.lease_id]() -> Result<> {
    const LeaseRecord* lease = node_->records.lease(id);
    if (!id.empty() && (lease == nullptr || lease->state != LeaseRecord::State::kPending))
      return Fail(Reason::kLeaseFailed, "Lease {} no longer needs the room.", id);
    return CheckNotStopping();
  };
  const Result<Suspended> suspended =
      co_await SuspendRunning(*node_, process, options, check_wanted);
  if (suspended || !IsInDoubt(process)) co_return suspended;
  std::ignore = co_await recovery_.Settle(process, suspended.error());
  co_return suspended;
}

Async<> Suspender::RunResume(ProcessKey process) {
  GK_CO_ASSIGN(const SuspensionRecord* suspension, FindAtRest(process));
  if (suspension == nullptr) co_return Result<>();
  const CheckWanted check_wanted = [this] { return CheckNotStopping(); };
  const Result<> resumed = co_await ResumeSuspended(*node_, process, check_wanted);
  if (resumed) co_return resumed;
  if (IsInDoubt(process) || resumed.error().reason == Reason::kDriverError) {
    std::ignore = co_await recovery_.Settle(process, resumed.error());
    const SuspensionRecord* settled = node_->records.suspension(process);
    if (settled == nullptr || settled->state != State::kFailed) co_return resumed;
    co_return std::unexpected(settled->error.value_or(resumed.error()));
  }
  // Figures that change with every try would have the disk written as often.
  ChangeSuspension(*node_, process, [&](SuspensionRecord& changed) {
    if (!changed.error || changed.error->reason != resumed.error().reason)
      changed.error = resumed.error();
  });
  co_return resumed;
}

Result<const SuspensionRecord*> Suspender::FindAtRest(const ProcessKey& process) const {
  const SuspensionRecord* suspension = node_->records.suspension(process);
  if (suspension == nullptr || suspension->state == State::kSuspended) return suspension;
  if (suspension->state == State::kFailed) {
    return Fail(Reason::kProcessFailed, "The driver has given process {} up. It must be restarted.",
                process.pid);
  }
  return Fail(Reason::kBusy, "Process {} is being suspended or resumed. Try again later.",
              process.pid);
}

bool Suspender::IsInDoubt(const ProcessKey& process) const {
  const SuspensionRecord* suspension = node_->records.suspension(process);
  return suspension != nullptr &&
         (suspension->state == State::kSuspending || suspension->state == State::kResuming);
}

}  // namespace gpukeeper
