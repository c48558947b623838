#include "server/daemon/jobs/suspender.h"

#include <chrono>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "common/units.h"
#include "server/daemon/jobs/resume_step.h"
#include "server/daemon/jobs/suspension_table.h"

namespace gpukeeper {
namespace {

using State = SuspensionRecord::State;

// Waiting for room costs only readings. Any other try costs a worker.
Clock::duration PauseAfter(const Result<Suspended>& outcome) {
  if (outcome || outcome.error().reason == Reason::kOutOfMemory)
    return std::chrono::milliseconds(100);
  return std::chrono::seconds(outcome.error().reason == Reason::kBusy ? 1 : 5);
}

constexpr std::chrono::milliseconds kSuspensionCheckPeriod{200};
constexpr std::chrono::seconds kScanRetry{30};

std::set<ProcessKey> ProcessesIn(const Journal& journal) {
  return journal.suspensions | std::views::keys | std::ranges::to<std::set>();
}

}  // namespace

Async<Suspended> Suspender::Suspend(ProcessKey process, SuspendOptions options, Deadline deadline) {
  GK_CO_ASSIGN(const Suspended suspended,
               co_await JoinOrStart(process, Kind::kSuspend, options, deadline));
  // A sleeper becomes what the caller has asked for.
  if (const SuspensionRecord* found = records_->suspension(process);
      found != nullptr && found->asleep && !options.asleep) {
    table_->Change(process, [&](SuspensionRecord& suspension) {
      suspension.asleep = false;
      suspension.lease_id = options.lease_id;
      suspension.due =
          options.max_duration.transform([this](auto time) { return time_->Now() + time; });
    });
  }
  co_return suspended;
}

Async<> Suspender::Resume(ProcessKey process, Deadline deadline) {
  GK_CO_TRY(co_await JoinOrStart(process, Kind::kResume, SuspendOptions(), deadline));
  co_return Result<>();
}

Async<> Suspender::BlockFor(Clock::duration duration, Deadline deadline) {
  blocked_until_ = time_->Now() + duration;
  std::vector<SharedFuture<Suspended>> under_way;
  for (const auto& [process, last] : last_work_) {
    if (const auto work = work_.Find(process); work && last.kind == Kind::kSuspend)
      under_way.push_back(*work);
  }
  for (const SharedFuture<Suspended>& work : under_way) {
    std::ignore = co_await work.Wait(deadline);
    if (!work.done()) co_return FailWithDeadline();
  }
  co_return Result<>();
}

Result<> Suspender::CheckNotBlocked() const {
  if (time_->Now() >= blocked_until_) return {};
  return Fail(
      Reason::kBusy,
      "Suspensions are blocked for another {}. 'gpukeeper resume --all --keep-awake 0s' "
      "allows them again.",
      FormatDuration(std::chrono::ceil<std::chrono::seconds>(blocked_until_ - time_->Now())));
}

Async<Suspended> Suspender::CheckSuspend(ProcessKey process) const {
  GK_CO_ASSIGN(const SuspensionRecord* suspension, FindAtRest(process));
  if (suspension != nullptr) co_return Suspended{.moved_bytes = suspension->size_bytes};
  GK_CO_TRY(CheckNotBlocked());
  co_return co_await suspend_->Estimate(process);
}

Async<> Suspender::CheckResume(ProcessKey process) const {
  GK_CO_ASSIGN(const SuspensionRecord* suspension, FindAtRest(process));
  if (suspension != nullptr) GK_CO_TRY(co_await resume_->Check(process));
  co_return Result<>();
}

asio::awaitable<void> Suspender::Shutdown() {
  stopping_ = true;
  LOG_IF(INFO, work_.size() > 0) << "Waiting for a suspension or a resumption to end its step.";
  co_await work_.Drain();
}

Result<> Suspender::CheckNotStopping() const {
  if (stopping_)
    return Fail(Reason::kShuttingDown, "The daemon is shutting down. Try again later.");
  return {};
}

Async<Suspended> Suspender::JoinOrStart(ProcessKey process, Kind kind, SuspendOptions options,
                                        Deadline deadline) {
  while (const std::optional<SharedFuture<Suspended>> other = work_.Find(process)) {
    const bool is_alike = last_work_.at(process).kind == kind;
    const Result<Suspended> outcome = co_await other->Wait(deadline);
    if (is_alike || !other->done()) co_return outcome;
  }
  GK_CO_TRY(CheckNotStopping());
  const SharedFuture<Suspended> outcome = Start(process, kind, std::move(options));
  co_return co_await outcome.Wait(deadline);
}

SharedFuture<Suspended> Suspender::Start(const ProcessKey& process, Kind kind,
                                         SuspendOptions options) {
  last_work_[process].kind = kind;
  return work_.Join(process,
                    [this, process, kind, options = std::move(options)]() -> Async<Suspended> {
                      const Result<Suspended> result = co_await Perform(process, kind, options);
                      if (result) last_work_[process].since = Clock::now();
                      last_work_[process].until = time_->Now() + PauseAfter(result);
                      wakeup_.Notify();
                      co_return result;
                    });
}

Async<Suspended> Suspender::Perform(ProcessKey process, Kind kind, SuspendOptions options) {
  GK_CO_TRY(co_await proc_->CheckPids());
  if (kind == Kind::kSettle || IsInDoubt(process))
    GK_CO_TRY(co_await recovery_->Settle(process, std::nullopt));
  if (kind == Kind::kSuspend) co_return co_await RunSuspend(process, std::move(options));
  if (kind == Kind::kResume) GK_CO_TRY(co_await RunResume(process));
  co_return Suspended();
}

Async<Suspended> Suspender::RunSuspend(ProcessKey process, SuspendOptions options) {
  GK_CO_ASSIGN(const SuspensionRecord* suspension, FindAtRest(process));
  if (suspension != nullptr) co_return Suspended{.moved_bytes = suspension->size_bytes};
  GK_CO_TRY(CheckNotBlocked());
  const CheckWanted check_wanted = [this, &options]() -> Result<> {
    GK_TRY(options.check_wanted());
    return CheckNotStopping();
  };
  const Result<Suspended> suspended = co_await suspend_->Run(process, options, check_wanted);
  if (suspended || !IsInDoubt(process)) co_return suspended;
  std::ignore = co_await recovery_->Settle(process, suspended.error());
  co_return suspended;
}

Async<> Suspender::RunResume(ProcessKey process) {
  GK_CO_ASSIGN(const SuspensionRecord* suspension, FindAtRest(process));
  if (suspension == nullptr) co_return Result<>();
  const CheckWanted check_wanted = [this] { return CheckNotStopping(); };
  const Result<> resumed = co_await resume_->Run(process, check_wanted);
  if (resumed) co_return resumed;
  if (IsInDoubt(process) || resumed.error().reason == Reason::kDriverError) {
    std::ignore = co_await recovery_->Settle(process, resumed.error());
    const SuspensionRecord* settled = records_->suspension(process);
    if (settled == nullptr || settled->state != State::kFailed) co_return resumed;
    co_return std::unexpected(settled->error.value_or(resumed.error()));
  }
  // Figures that change with every try would have the disk written as often.
  table_->Change(process, [&](SuspensionRecord& changed) {
    if (!changed.error || changed.error->reason != resumed.error().reason)
      changed.error = resumed.error();
  });
  co_return resumed;
}

Result<const SuspensionRecord*> Suspender::FindAtRest(const ProcessKey& process) const {
  const SuspensionRecord* suspension = records_->suspension(process);
  if (suspension == nullptr || suspension->state == State::kSuspended) return suspension;
  if (suspension->state == State::kFailed) {
    return Fail(Reason::kProcessFailed, "The driver has given process {} up. It must be restarted.",
                process.pid);
  }
  return Fail(Reason::kBusy, "Process {} is being suspended or resumed. Try again later.",
              process.pid);
}

bool Suspender::IsInDoubt(const ProcessKey& process) const {
  const SuspensionRecord* suspension = records_->suspension(process);
  return suspension != nullptr &&
         (suspension->state == State::kSuspending || suspension->state == State::kResuming);
}

Async<> Suspender::Run() {
  std::ignore = co_await inventory_->Attached();
  for (const ProcessKey& process : ProcessesIn(records_->journal())) {
    if (!stopping_ && !work_.contains(process)) Start(process, Kind::kSettle, {});
  }
  Spawn(*loop_, [this] { return AdoptMarked(); });
  while (true) {
    const Journal& journal = records_->journal();
    co_await wakeup_.Wait(journal.suspensions.empty() ? kNoDeadline
                                                      : Clock::now() + kSuspensionCheckPeriod);
    std::erase_if(last_work_, [&](const auto& entry) {
      return !journal.suspensions.contains(entry.first) && !work_.contains(entry.first);
    });
    const Result<> trusted = co_await proc_->CheckPids();
    if (!trusted) continue;
    const std::set<ProcessKey> ended = co_await proc_->FindEnded(ProcessesIn(journal));
    for (const ProcessKey& process : ended) {
      if (!work_.contains(process)) table_->ForgetEndedProcess(process);
    }
    for (const SuspensionRecord& suspension : journal.suspensions | std::views::values)
      Reconcile(suspension);
  }
}

void Suspender::Reconcile(const SuspensionRecord& suspension) {
  const ProcessKey& process = suspension.process;
  const LastWork last = last_work_[process];
  if (stopping_ || work_.contains(process) || time_->Now() < last.until ||
      suspension.state == SuspensionRecord::State::kFailed)
    return;
  // Another tool may have restored it.
  if (IsInDoubt(process) || IsOnItsGpu(*sampler_, suspension, last.since)) {
    Start(process, Kind::kSettle, {});
  } else if (suspension.IsDue(time_->Now())) {
    Start(process, Kind::kResume, {});
  }
}

Async<> Suspender::AdoptMarked() {
  while (!stopping_) {
    const Result<std::string> adopted = co_await recovery_->AdoptMarked();
    wakeup_.Notify();
    if (adopted) break;
    co_await Sleep(kScanRetry);
  }
  co_return Result<>();
}

asio::awaitable<Suspender::Sweep> Suspender::ResumeAll() {
  const Result<std::string> missed = co_await recovery_->AdoptMarked();
  Sweep sweep{.missed = missed ? *missed : missed.error().message};
  for (const ProcessKey& process : ProcessesIn(records_->journal()))
    sweep.results[process] = co_await Resume(process, kNoDeadline);
  const Result<std::vector<ProcessKey>> held = co_await recovery_->FindStillParked();
  if (!held) sweep.missed = held.error().message;
  for (const ProcessKey& process : held.value_or(std::vector<ProcessKey>())) {
    sweep.results[process] = Fail(Reason::kNoAgent,
                                  "Its memory is back, but its agent cannot be told to let its "
                                  "CUDA calls through. Start a daemon, which will tell it.");
  }
  co_return sweep;
}

}  // namespace gpukeeper
