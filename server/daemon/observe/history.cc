#include "server/daemon/observe/history.h"

#include "absl/log/log.h"

namespace gpukeeper {
namespace {

constexpr std::chrono::seconds kUsageWritePeriod{10};
// These bound what waits while the disk fails or hangs.
constexpr size_t kMaxUnsavedEvents = 4096;
constexpr size_t kMaxUnsavedUsage = 65'536;
constexpr size_t kMaxReadings = 4;

}  // namespace

std::vector<StoredEvent> History::LoadEvents() {
  Result<std::vector<StoredEvent>> events = file_->LoadEvents();
  LOG_IF(ERROR, !events) << "Starting without past events. " << events.error().message;
  return std::move(events).value_or(std::vector<StoredEvent>());
}

void History::Add(StoredEvent event) {
  if (unsaved_.events.size() < kMaxUnsavedEvents) unsaved_.events.push_back(std::move(event));
  if (!is_failing_) wakeup_.Notify();
}

void History::Add(const UsageKey& key, const UsageAmounts& amounts) {
  if (unsaved_.usage.size() >= kMaxUnsavedUsage && !unsaved_.usage.contains(key)) return;
  UsageAmounts& sum = unsaved_.usage[key];
  sum.leased += amounts.leased;
  sum.used += amounts.used;
  sum.idle += amounts.idle;
}

Async<> History::Run() {
  while (true) {
    co_await wakeup_.Wait(NextTick(kUsageWritePeriod));
    std::ignore = co_await Flush(kNoDeadline);
    // So that a burst of events is one write.
    co_await Sleep(std::chrono::milliseconds(50));
  }
}

Async<> History::Flush(Deadline deadline) {
  const auto changes = std::make_shared<HistoryChanges>(std::exchange(unsaved_, {}));
  const bool is_empty = changes->events.empty() && changes->usage.empty();
  if (is_empty && thread_.idle()) co_return Result<>();
  const SharedFuture<> write =
      thread_.Run([file = file_, changes] { return file->Save(*changes); });
  const Result<> written = co_await write.Wait(deadline);
  if (!write.done() || is_empty) co_return written;
  LOG_IF(ERROR, !written && !is_failing_)
      << "Cannot write the history. " << written.error().message;
  LOG_IF(INFO, written && is_failing_) << "The history can be written again.";
  is_failing_ = !written;
  if (written) co_return written;
  for (const StoredEvent& event : changes->events) Add(event);
  for (const auto& [key, amounts] : changes->usage) Add(key, amounts);
  co_return written;
}

Async<UsageReport> History::ReadUsage(std::string caller, WallTime since,
                                      UsageReport::Grouping grouping) {
  if (readers_.count(caller) >= kMaxReadings)
    co_return Fail(Reason::kBusy,
                   "The daemon is already reading {} usage reports for you. Try again later.",
                   kMaxReadings);
  const Cleanup done([this, entry = readers_.insert(caller)] { readers_.erase(entry); });
  if (const Result<> written = co_await Flush(kNoDeadline); !written)
    co_return Fail(Reason::kStorageFailed,
                   "The history cannot be written, so it is out of date: {}",
                   written.error().message);
  const SharedFuture<UsageReport> report =
      thread_.Run([file = file_, since, grouping] { return file->ReadUsage(since, grouping); });
  co_return co_await report.Wait(kNoDeadline);
}

}  // namespace gpukeeper
