#include "server/daemon/jobs/suspension_table.h"

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "absl/log/log.h"

namespace gpukeeper {
namespace {

using State = SuspensionRecord::State;

std::string Describe(const SuspensionRecord& suspension) {
  switch (suspension.state) {
    case State::kRunning:
      return "runs again";
    case State::kSuspending:
      return suspension.lease_id.empty()
                 ? "is being suspended"
                 : std::format("is being suspended for lease {}", suspension.lease_id);
    case State::kSuspended:
      return std::format("is {}, with {} on the host", suspension.asleep ? "asleep" : "suspended",
                         FormatBytes(suspension.size_bytes));
    case State::kResuming:
      return "is being resumed";
    case State::kFailed:
      break;
  }
  return "has failed";
}

}  // namespace

void SuspensionTable::Announce(const SuspensionRecord& suspension) const {
  const std::string message =
      std::format("Process {} {}.{}", suspension.process.pid, Describe(suspension),
                  suspension.error ? " " + suspension.error->message : "");
  LOG(INFO) << message;
  on_new_state_(suspension, message);
}

Async<> SuspensionTable::TryRemoveMark(ProcessKey process) {
  const auto is_suspended_anew = [&] { return records_->suspension(process) != nullptr; };
  if (is_suspended_anew()) co_return Result<>();
  Result<> removed = FailWithNoAgent(process.pid);
  if (const std::shared_ptr<Agent> agent = agents_->Find(process))
    removed =
        co_await agent->AskWithin<void>("", wire::EndSuspendT{}, Clock::now() + Agent::kTimeout);
  if (removed) co_return removed;
  // The agent finds the seal by itself, even if this daemon is gone by then. The mark is opened
  // before the check, so that a later suspension's is never sealed.
  const Result<std::shared_ptr<MarkFile>> mark = co_await proc_->OpenMark(process);
  if (mark && !is_suspended_anew()) std::ignore = (*mark)->Seal();
  co_return removed;
}

void SuspensionTable::Begin(SuspensionRecord suspension) {
  suspension.verified = true;
  records_->Put(suspension);
  Announce(suspension);
}

void SuspensionTable::Change(const ProcessKey& process,
                             const std::function<void(SuspensionRecord&)>& change) {
  const SuspensionRecord* before = records_->suspension(process);
  if (before == nullptr) return;
  SuspensionRecord after = *before;
  change(after);
  const bool has_new_state = after.state != before->state;
  records_->Put(after);
  if (has_new_state) Announce(after);
}

asio::awaitable<void> SuspensionTable::End(ProcessKey process, std::optional<Error> error) {
  Change(process, [&](SuspensionRecord& suspension) {
    suspension.state = State::kRunning;
    suspension.error = error;
  });
  records_->EraseSuspension(process);
  co_await RemoveMark(process);
}

asio::awaitable<void> SuspensionTable::RemoveMark(ProcessKey process) {
  const Result<> removed = co_await TryRemoveMark(process);
  if (removed) co_return;
  Spawn(*loop_, [this, process]() -> Async<> {
    constexpr std::chrono::milliseconds kMaxPause{4000};
    for (std::chrono::milliseconds pause{250};; pause = std::min(2 * pause, kMaxPause)) {
      co_await Sleep(pause);
      const Result<> later = co_await TryRemoveMark(process);
      if (later) break;
      const std::set<ProcessKey> ended = co_await proc_->FindEnded(std::set{process});
      if (!ended.empty()) break;
    }
    co_return Result<>();
  });
}

void SuspensionTable::ForgetEndedProcess(const ProcessKey& process) {
  const SuspensionRecord* suspension = records_->suspension(process);
  if (suspension == nullptr) return;
  LOG(INFO) << "Process " << process.pid << " has ended while suspended.";
  for (const LeaseRecord* lease : records_->LeasesOn(suspension->gpu)) {
    LeaseRecord changed = *lease;
    changed.must_fit_again |= lease->members.contains(process);
    records_->Put(changed);
  }
  records_->EraseSuspension(process);
}

void SuspensionTable::MakeDue(const std::string& lease_id) {
  for (const auto& [process, suspension] : records_->journal().suspensions) {
    if (suspension.lease_id != lease_id || suspension.IsDue(time_->Now())) continue;
    Change(process, [this](SuspensionRecord& changed) { changed.due = time_->Now(); });
  }
}

}  // namespace gpukeeper
