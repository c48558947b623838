#include "server/daemon/memory/wait_table.h"

#include <sys/socket.h>

#include <algorithm>
#include <asio/posix/stream_descriptor.hpp>
#include <format>
#include <ranges>
#include <tuple>
#include <utility>

#include "common/units.h"
#include "core/wire/file_passing.h"
#include "server/daemon/jobs/ownership.h"

namespace gpukeeper {
namespace {

constexpr std::chrono::seconds kNewsPeriod{1};
// A request that has had no answer by then shows in the queue.
constexpr std::chrono::seconds kMaxPending{2};
// After a restart, the agents of those who could give have connected again by then.
constexpr std::chrono::seconds kReconnectTime{2};
// Far from where sums overflow.
constexpr uint64_t kLargestAllocation = uint64_t{1} << 50;

void SendNews(const WaitTable::Entry& entry) {
  wire::RoomNewsT news{.state = entry.state};
  if (entry.state == wire::RoomState::Queued) {
    news.note = std::format("Waiting for {} of GPU memory. {}", FormatBytes(entry.size_bytes),
                            entry.reason);
    if (!entry.wakes())
      news.note += std::format(" 'gpukeeper cancel {}' fails the allocation.",
                               entry.wait.demand.process.pid);
  }
  std::ignore =
      wire::SendDatagram(entry.socket.descriptor, wire::Encode(std::move(news)), {}, MSG_DONTWAIT);
}

}  // namespace

Async<> WaitTable::Add(pid_t pid, wire::AskForRoomT ask, std::vector<OwnedFile>& files) {
  int type = 0;
  socklen_t size = sizeof type;
  if (getsockopt(files[0].descriptor, SOL_SOCKET, SO_TYPE, &type, &size) != 0 ||
      type != SOCK_SEQPACKET)
    co_return Fail(Reason::kInvalidArgument, "Its request for room has no socket.");
  const auto entry = std::make_shared<Entry>();
  entry->socket = std::move(files[0]);
  const bool regrows = ask.has_lent;
  const Result<> described = co_await Describe(pid, std::move(ask), *entry);
  if (!described || entries_.count(entry->wait.demand.process) >= kMaxPerProcess) {
    Answer(*entry, wire::RoomState::Refused);
  } else if (const SuspensionRecord* suspension = records_->suspension(entry->wait.demand.process);
             regrows && suspension != nullptr &&
             suspension->state == SuspensionRecord::State::kSuspending) {
    // It fills the caches again that its suspension has just released, and is about to give them
    // all.
    Answer(*entry, wire::RoomState::Granted);
  }
  if (entry->state != wire::RoomState::Pending) {
    files[0] = std::move(entry->socket);
    co_return Result<>();
  }
  entries_.emplace(entry->wait.demand.process, entry);
  Spawn(*loop_, [this, entry] { return SendNewsUntilWithdrawn(entry); });
  listeners_.Notify();
  co_return Result<>();
}

Async<> WaitTable::Describe(pid_t pid, wire::AskForRoomT ask, Entry& entry) {
  GK_CO_TRY(co_await proc_->CheckPids());
  GK_CO_ASSIGN(const auto found, co_await proc_->Identify(std::vector(1, ProcessKey{pid}),
                                                          ProcReader::Names::kWithout));
  GK_CO_ASSIGN(const ProcessIdentity process, found.at(pid));
  entry.user_id = process.user_id;
  RoomWait& wait = entry.wait;
  wait = {
      .id = ++last_id_,
      .demand = {.process = process.key, .priority = PriorityOf(process.key, records_->journal())},
      .since = Clock::now() - std::chrono::milliseconds(ask.waited_ms)};
  // A job that is older than the daemon has neighbours that may not have connected again yet.
  const bool is_reconnecting = Clock::now() < start_time_ + kReconnectTime &&
                               (process.key.start <= start_ticks_ || !agents_->Find(process.key));
  if (wait.since < start_time_ || is_reconnecting) wait.grace_end = start_time_ + kReconnectTime;
  if (ask.wakes) {
    const SuspensionRecord* suspension = records_->suspension(process.key);
    if (suspension == nullptr) co_return Fail(Reason::kNotFound, "It is not suspended.");
    wait.demand.kind = Demand::Kind::kWake;
    wait.demand.is_owed = wait.is_patient = entry.is_suspendable = true;
    entry.gpu = suspension->gpu;
    entry.size_bytes = suspension->size_bytes;
    entry.suspended_at = suspension->start_time;
    suspensions_->Change(process.key, [](SuspensionRecord& changed) { changed.wanted = true; });
    co_return Result<>();
  }
  if (wait.grace_end < Clock::now() && !agents_->Find(process.key)) co_return FailWithNoAgent(pid);
  GK_CO_ASSIGN(entry.gpu, co_await inventory_->FindUuid(ask.gpu));
  wait.demand.kind = Demand::Kind::kAllocation;
  wait.demand.bytes = entry.size_bytes = std::min(ask.bytes, kLargestAllocation);
  wait.demand.takes_back = ask.is_leased;
  wait.demand.is_owed = ask.is_leased || ask.has_lent;
  wait.is_guaranteed = ask.is_guaranteed;
  wait.is_patient = ask.is_guaranteed || ask.has_lent || ask.may_wait;
  entry.is_suspendable = ask.can_sleep;
  co_return Result<>();
}

Async<> WaitTable::SendNewsUntilWithdrawn(std::shared_ptr<Entry> entry) {
  const ProcessKey process = entry->wait.demand.process;
  asio::posix::stream_descriptor watcher(*loop_);
  std::error_code error;
  std::ignore = watcher.assign(entry->socket.descriptor, error);
  watcher.async_wait(asio::posix::descriptor_base::wait_read,
                     [entry](std::error_code /*cause*/) { entry->withdrawn.Set(); });
  while (!co_await entry->withdrawn.Wait(Clock::now() + kNewsPeriod)) {
    const SuspensionRecord* suspension = records_->suspension(process);
    // The agent then asks anew, if it has been suspended again.
    if (entry->wakes() && (suspension == nullptr || suspension->start_time != entry->suspended_at))
      entry->state = wire::RoomState::Refused;
    if (entry->reason.empty() && IsOpen(*entry) && Clock::now() >= entry->wait.since + kMaxPending)
      KeepWaiting(*entry, "Room is being made.");
    SendNews(*entry);
  }
  watcher.release();
  const auto [first, last] = entries_.equal_range(process);
  entries_.erase(std::find_if(first, last, [&](const auto& each) { return each.second == entry; }));
  std::vector<OwnedFile> files;
  files.push_back(std::exchange(entry->socket, {{-1}, {}}));
  holds_->Discard(std::move(files));
  co_return Result<>();
}

bool WaitTable::IsOpen(const Entry& entry) const {
  if (entry.state > wire::RoomState::Queued || entry.withdrawn.happened()) return false;
  if (!entry.wakes()) return true;
  const SuspensionRecord* suspension = records_->suspension(entry.wait.demand.process);
  return suspension != nullptr && suspension->asleep &&
         suspension->state == SuspensionRecord::State::kSuspended &&
         suspension->start_time == entry.suspended_at;
}

std::vector<std::shared_ptr<WaitTable::Entry>> WaitTable::List(const std::string& gpu) const {
  std::vector<std::shared_ptr<Entry>> open;
  for (const std::shared_ptr<Entry>& entry : entries_ | std::views::values) {
    if ((gpu.empty() || gpu == entry->gpu) && IsOpen(*entry)) open.push_back(entry);
  }
  std::ranges::sort(open, {}, [](const auto& entry) {
    return std::pair(-entry->wait.demand.priority, entry->wait.since);
  });
  return open;
}

std::vector<std::shared_ptr<WaitTable::Entry>> WaitTable::ListQueued(const std::string& gpu) const {
  std::vector<std::shared_ptr<Entry>> queued = List(gpu);
  std::erase_if(queued, [](const auto& entry) { return entry->reason.empty(); });
  return queued;
}

bool WaitTable::IsAllocating(const ProcessKey& process) const {
  const auto [first, last] = entries_.equal_range(process);
  return std::any_of(first, last, [this](const auto& each) {
    return !each.second->wakes() && IsOpen(*each.second);
  });
}

std::map<std::string, uint64_t> WaitTable::BytesAhead(int32_t priority,
                                                      WallTime create_time) const {
  const Clock::time_point since = Clock::now() - (std::chrono::system_clock::now() - create_time);
  std::map<std::string, uint64_t> ahead;
  for (const std::shared_ptr<Entry>& entry : ListQueued("")) {
    if (!entry->is_stopped &&
        std::pair(-entry->wait.demand.priority, entry->wait.since) < std::pair(-priority, since))
      ahead[entry->gpu] += entry->size_bytes;
  }
  return ahead;
}

void WaitTable::KeepWaiting(Entry& entry, std::string reason) {
  if (!IsOpen(entry) || !std::exchange(entry.reason, std::move(reason)).empty()) return;
  Answer(entry, wire::RoomState::Queued);
  const ProcessKey& process = entry.wait.demand.process;
  on_notice_({LendingNotice::Kind::kWaiting,
              entry.gpu,
              std::format("Process {} waits for {}. {}", process.pid, FormatBytes(entry.size_bytes),
                          entry.reason),
              {.borrower = Loan::Party{process}, .size_bytes = entry.size_bytes}});
}

void WaitTable::Answer(Entry& entry, wire::RoomState state) {
  if (entry.state > wire::RoomState::Queued) return;
  entry.state = state;
  SendNews(entry);
}

Result<> WaitTable::Cancel(const ProcessKey& process, bool dry_run) {
  std::vector<std::shared_ptr<Entry>> its = List("");
  std::erase_if(its, [&](const auto& entry) { return entry->wait.demand.process != process; });
  if (its.empty())
    return Fail(Reason::kNotFound,
                "No CUDA call of process {} waits for memory. For a lease in the queue, use "
                "'gpukeeper lease delete'.",
                process.pid);
  if (dry_run) return {};
  for (const std::shared_ptr<Entry>& entry : its) {
    Answer(*entry, wire::RoomState::Cancelled);
    if (entry->wakes())
      suspensions_->Change(process, [](SuspensionRecord& changed) { changed.asleep = false; });
  }
  return {};
}

}  // namespace gpukeeper
