#include "server/daemon/jobs/recovery.h"

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include "absl/strings/str_join.h"
#include "core/base/text_file.h"
#include "server/daemon/jobs/checkpointer.h"
#include "server/daemon/jobs/suspension_table.h"

namespace gpukeeper {
namespace {

using State = SuspensionRecord::State;

constexpr std::chrono::seconds kScanTimeout{60};

struct Marks {
  std::map<ProcessKey, SuspensionMark> found;
  std::vector<pid_t> unreadable;
};

Result<std::optional<SuspensionMark>> ReadMark(pid_t pid) {
  GK_ASSIGN(const std::string maps, ReadTextFile(std::format("/proc/{}/maps", pid)));
  return SuspensionMark::FindIn(maps);
}

Result<Marks> ReadAllMarks() {
  Marks marks;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; entry != end;
       entry.increment(error)) {
    const std::optional<pid_t> pid = ParseNumber<pid_t>(entry->path().filename().native());
    if (!pid) continue;
    const Result<std::optional<SuspensionMark>> read = ReadMark(*pid);
    if (!read && read.error().reason != Reason::kNotFound) marks.unreadable.push_back(*pid);
    const std::optional<SuspensionMark> mark = read.value_or(std::nullopt);
    if (!mark) continue;
    if (const Result<ProcessIdentity> process = ReadStat("/proc", {*pid}))
      marks.found[process->key] = *mark;
  }
  if (error) return Fail(Reason::kInternal, "Cannot list /proc: {}.", error.message());
  return marks;
}

void RecordFrozen(SuspensionRecord& suspension, bool failed, const std::optional<Error>& cause,
                  Clock::time_point now) {
  if (failed) {
    suspension.error = cause.value_or(Error());
    suspension.error->reason = Reason::kProcessFailed;
    std::string& message = suspension.error->message;
    if (!message.contains("restarted")) {
      message += message.empty() ? "" : " ";
      message += "The driver has given the process up. It must be restarted.";
    }
    suspension.state = State::kFailed;
    return;
  }
  if (suspension.state == State::kResuming && !suspension.IsDue(now)) suspension.due = now;
  suspension.error = cause;
  suspension.state = State::kSuspended;
}

}  // namespace

Async<> Recovery::Settle(ProcessKey process, std::optional<Error> cause) {
  const Result<cuda::CheckpointState> state = co_await AskAndUnlock(process);
  if (state == cuda::CheckpointState::kCheckpointed || state == cuda::CheckpointState::kFailed) {
    table_->Change(process, [&](SuspensionRecord& suspension) {
      RecordFrozen(suspension, state == cuda::CheckpointState::kFailed, cause, time_->Now());
    });
    // If this fails, a resumption tries again first.
    std::ignore = co_await CorrectFromMark(process);
    co_return Result<>();
  }
  const std::set<ProcessKey> ended = co_await proc_->FindEnded(std::set{process});
  if (!ended.empty()) {
    table_->ForgetEndedProcess(process);
    co_return Result<>();
  }
  bool runs = state == cuda::CheckpointState::kRunning;
  if (!runs) runs = co_await IsSurelyUnmarked(process);
  if (runs) {
    co_await table_->End(process, cause);
    co_return Result<>();
  }
  const Error doubt = state.error_or(Error{Reason::kDriverError, "The process stays locked."});
  table_->Change(process, [&](SuspensionRecord& suspension) { suspension.error = doubt; });
  co_return std::unexpected(doubt);
}

Async<> Recovery::CorrectFromMark(ProcessKey process) {
  if (const SuspensionRecord* record = table_->Find(process); record == nullptr || record->verified)
    co_return Result<>();
  const Result<std::optional<SuspensionMark>> read = co_await ReadMarkOf(process);
  if (!read && read.error().reason == Reason::kDeadlineExceeded)
    co_return Fail(Reason::kBusy,
                   "The memory map of process {} cannot be read just now. Try again later.",
                   process.pid);
  // Any other failure would last, and must not keep the process frozen for good.
  const std::optional<SuspensionMark> mark = read.value_or(std::nullopt);
  table_->Change(process, [&](SuspensionRecord& suspension) {
    suspension.verified = read.has_value();
    if (!mark) return;
    suspension.has_gate = mark->has_barrier;
    if (inventory_->KnownUuid(mark->gpu) == mark->gpu) suspension.gpu = mark->gpu;
    suspension.size_bytes = std::max(suspension.size_bytes, mark->bytes);
  });
  co_return Result<>();
}

Async<cuda::CheckpointState> Recovery::AskAndUnlock(ProcessKey process) {
  Checkpointer driver(*proc_, *launcher_, process);
  GK_CO_ASSIGN(const cuda::CheckpointState state,
               co_await driver.Take(cuda::CheckpointStep::kState));
  if (state != cuda::CheckpointState::kLocked) co_return state;
  co_return co_await driver.Take(cuda::CheckpointStep::kAbort);
}

Async<std::optional<SuspensionMark>> Recovery::ReadMarkOf(ProcessKey process) {
  return thread_.RunWithin(std::chrono::seconds(2), [process] { return ReadMark(process.pid); });
}

asio::awaitable<bool> Recovery::IsSurelyUnmarked(ProcessKey process) {
  const auto mark = co_await ReadMarkOf(process);
  co_return mark && !mark->has_value();
}

Async<std::string> Recovery::AdoptMarked() {
  GK_CO_TRY(co_await inventory_->Attached());
  GK_CO_TRY(co_await proc_->CheckPids());
  GK_CO_ASSIGN(const Marks marks,
               co_await scan_thread_.RunWithin(kScanTimeout, [] { return ReadAllMarks(); }));
  Result<std::string> missed;
  if (!marks.unreadable.empty()) {
    constexpr size_t kMaxNamed = 10;
    missed = std::format(
        "Some processes cannot be read, which takes root and CAP_SYS_PTRACE: {}.",
        absl::StrJoin(
            std::span(marks.unreadable).first(std::min(kMaxNamed, marks.unreadable.size())), ", "));
  }
  for (const auto& [process, mark] : marks.found) {
    if (inventory_->KnownUuid(mark.gpu) != mark.gpu) {
      if (missed)
        missed = std::format("Process {} is marked for a GPU that is not here.", process.pid);
      continue;
    }
    const Result<> adopted = co_await Adopt(process, mark);
    if (!adopted && adopted.error().reason != Reason::kNotFound)
      missed = std::unexpected(adopted.error());
  }
  co_return missed;
}

Async<std::vector<ProcessKey>> Recovery::FindStillParked() {
  GK_CO_ASSIGN(const Marks marks,
               co_await scan_thread_.RunWithin(kScanTimeout, [] { return ReadAllMarks(); }));
  std::vector<ProcessKey> held;
  for (const auto& [process, mark] : marks.found) {
    if (!mark.has_barrier || inventory_->KnownUuid(mark.gpu) != mark.gpu ||
        table_->Find(process) != nullptr)
      continue;
    const Result<std::shared_ptr<MarkFile>> file = co_await proc_->OpenMark(process);
    if (file && (*file)->IsSealed()) continue;
    const bool has_opened = co_await IsSurelyUnmarked(process);
    if (!has_opened) held.push_back(process);
  }
  co_return held;
}

Async<> Recovery::Adopt(ProcessKey process, SuspensionMark mark) {
  const auto is_known = [&] { return table_->Find(process) != nullptr; };
  if (is_known()) co_return Result<>();
  Checkpointer driver(*proc_, *launcher_, process);
  GK_CO_ASSIGN(const cuda::CheckpointState state,
               co_await driver.Take(cuda::CheckpointStep::kState));
  if (is_known()) co_return Result<>();
  if (state == cuda::CheckpointState::kRunning) {
    co_await table_->RemoveMark(process);
    co_return Result<>();
  }
  // Why it was suspended is lost, so nobody would come to resume it.
  table_->Begin({.process = process,
                 .state = State::kResuming,
                 .gpu = mark.gpu,
                 .size_bytes = mark.bytes,
                 .start_time = time_->WallNow(),
                 .due = time_->Now(),
                 .has_gate = mark.has_barrier});
  co_return Result<>();
}

}  // namespace gpukeeper
