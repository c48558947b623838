#include "server/daemon/memory/lease_queue.h"

#include <algorithm>
#include <ranges>

namespace gpukeeper {
namespace {

// The figure comes first, since a terminal may cut the rest off.
std::string ReasonToWait(const Error& refusal) {
  if (!refusal.shortage) return refusal.message;
  return std::format("It lacks {}. {}", FormatBytes(refusal.shortage->shortfall_bytes),
                     refusal.message);
}

}  // namespace

LeaseQueue::LeaseQueue(const TimeSource& time, Records& records, LeaseTable& table)
    : time_(&time), records_(&records), table_(&table) {
  for (const QueuedRequest& queued : records.journal().queue | std::views::values) {
    Renew(queued);
    EndLeasesOf(queued, "is back in the queue");
  }
}

std::vector<LeaseRecord> LeaseQueue::LeasesOf(const QueuedRequest& queued) {
  std::vector<LeaseRecord> leases;
  for (const auto& [id, token] : std::views::zip(queued.request.ids, queued.tokens)) {
    LeaseRecord& lease = leases.emplace_back(queued.request.Draft(id, token, queued.create_time));
    lease.state = LeaseRecord::State::kQueued;
    lease.tentative = false;
  }
  return leases;
}

Result<LeaseRecord> LeaseQueue::Find(const std::string& id) const {
  const QueuedRequest* queued = records_->queued(id);
  if (queued == nullptr) return table_->Find(id);
  const std::vector<LeaseRecord> leases = LeasesOf(*queued);
  return *std::ranges::find(leases, id, &LeaseRecord::id);
}

const QueuedRequest* LeaseQueue::Current(const QueuedRequest& queued) const {
  const QueuedRequest* current = records_->queued(queued.id());
  return current != nullptr && current->tokens == queued.tokens ? current : nullptr;
}

LeaseQueue::Waiting LeaseQueue::WaitingOf(const QueuedRequest& queued) const {
  const auto found = waiting_.find(queued.id());
  return found == waiting_.end() ? Waiting{time_->Now()} : found->second;
}

std::vector<const QueuedRequest*> LeaseQueue::InOrder() const {
  std::vector<std::tuple<size_t, WallTime, const QueuedRequest*>> order;
  for (const QueuedRequest& queued : records_->journal().queue | std::views::values)
    order.emplace_back(WaitingOf(queued).position, queued.create_time, &queued);
  std::ranges::sort(order);
  return order | std::views::elements<2> | std::ranges::to<std::vector>();
}

LeaseQueue::Place LeaseQueue::PlaceOf(const QueuedRequest& queued) const {
  using enum QueueTurn::Verdict;
  const Waiting waiting = WaitingOf(queued);
  Place place{std::min(waiting.position, records_->journal().queue.size()), waiting.refusal,
              waiting.verdict <= kBehind};
  if (records_->lease(queued.id()) != nullptr) {
    place.reason = "It is being granted.";
  } else if (waiting.verdict == kHolderStopped) {
    place.reason = "Its holder is stopped, so others go first.";
  } else if (waiting.verdict == kTooFewDevices) {
    place.reason = "Too few of the GPUs that could take it are schedulable.";
  } else if (waiting.verdict == kBehind || place.reason.empty()) {
    place.reason = "It waits for those ahead of it.";
  }
  return place;
}

Clock::time_point LeaseQueue::ExpiryOf(const QueuedRequest& queued) const {
  return WaitingOf(queued).renewed + queued.request.ttl;
}

bool LeaseQueue::IsWantedByOthers(const LeaseRecord& lease) const {
  return std::ranges::any_of(
      records_->journal().queue | std::views::values, [&](const QueuedRequest& queued) {
        return queued.request.accepts(lease.gpu) &&
               queued.request.owner.Key() != lease.owner.Key() && PlaceOf(queued).waits_for_memory;
      });
}

void LeaseQueue::Add(const QueuedRequest& queued, const Error& why) {
  EndLeasesOf(queued, "goes to the queue");
  records_->Put(queued);
  waiting_[queued.id()] = {.renewed = time_->Now(), .refusal = ReasonToWait(why)};
  for (const LeaseRecord& lease : LeasesOf(queued)) table_->Announce(lease, "is queued.");
}

void LeaseQueue::Renew(const QueuedRequest& queued) {
  waiting_[queued.id()].renewed = time_->Now();
}

void LeaseQueue::Remove(const QueuedRequest& queued, std::string_view how) {
  if (Current(queued) == nullptr) return;
  if (records_->lease(queued.id()) != nullptr) {
    EndLeasesOf(queued, how);
  } else {
    for (LeaseRecord& lease : LeasesOf(queued)) {
      lease.state = LeaseRecord::State::kEnded;
      table_->Announce(lease, std::format("{} while it was queued.", how));
    }
  }
  records_->EraseQueued(queued.id());
}

void LeaseQueue::KeepWaiting(const QueuedRequest& queued, const Error& why) {
  if (Current(queued) == nullptr) return;
  EndLeasesOf(queued, "is back in the queue");
  waiting_[queued.id()].refusal = ReasonToWait(why);
}

void LeaseQueue::Fail(const QueuedRequest& queued, const Error& why) {
  if (Current(queued) == nullptr) return;
  EndLeasesOf(queued, "could not be granted");
  records_->EraseQueued(queued.id());
  for (LeaseRecord& lease : LeasesOf(queued)) {
    lease.state = LeaseRecord::State::kFailed;
    lease.error = why;
    table_->Add(lease);
    table_->Renew(lease);
  }
}

void LeaseQueue::EndLeasesOf(const QueuedRequest& queued, std::string_view how) {
  for (const LeaseRecord& lease : LeasesOf(queued)) {
    if (const LeaseRecord* stored = table_->Current(lease)) table_->End(LeaseRecord(*stored), how);
  }
}

void LeaseQueue::SetPlaces(const std::vector<QueueTurn>& turns) {
  std::erase_if(waiting_, [this](const auto& entry) {
    return !records_->journal().queue.contains(entry.first);
  });
  size_t position = 0;
  for (const QueueTurn& turn : turns) {
    Waiting& waiting = waiting_.try_emplace(turn.queued->id(), time_->Now()).first->second;
    waiting.position = ++position;
    if (std::exchange(waiting.verdict, turn.verdict) != turn.verdict) waiting.refusal.clear();
    if (turn.error) waiting.refusal = turn.error->message;
  }
}

void LeaseQueue::CountPassing(const std::vector<std::string>& first_ids) {
  for (const std::string& id : first_ids) {
    const QueuedRequest* current = records_->queued(id);
    if (current == nullptr || current->times_passed >= kMaxTimesPassed) continue;
    QueuedRequest passed = *current;
    ++passed.times_passed;
    records_->Put(passed);
  }
}

}  // namespace gpukeeper
