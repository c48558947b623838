#include "server/daemon/memory/queue_scheduler.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "absl/log/log.h"

namespace gpukeeper {
namespace {

// Nothing announces that a job without a lease has freed memory, so the sampler must see it.
constexpr std::chrono::milliseconds kQueueSampleInterval{100};
constexpr std::chrono::seconds kQueueRetryPause{1};
// After a try that took from other jobs in vain.
constexpr std::chrono::seconds kPreemptionPause{30};
// A try that takes longer, as one that suspends does, goes on beside those for other devices.
constexpr std::chrono::milliseconds kTryWait{250};
constexpr size_t kMaxTriesInARound = 64;

bool TimeCanCure(const Error& error) {
  return std::ranges::contains(
      std::array{Reason::kOutOfMemory, Reason::kQuotaExceeded, Reason::kNotSchedulable,
                 Reason::kWrongComputeMode, Reason::kDeviceUnresponsive},
      error.reason);
}

}  // namespace

QueueScheduler::QueueScheduler(Loop& loop, const TimeSource& time, Records& records,
                               Sampler& sampler, Holds& holds, ProcReader& proc,
                               const Suspender& suspender, const UsageReader& usage,
                               LeaseQueue& queue, const WaitTable& waits,
                               std::function<LeaseTransaction()> make_transaction,
                               CountWait count_wait)
    : loop_(&loop),
      time_(&time),
      records_(&records),
      sampler_(&sampler),
      proc_(&proc),
      suspender_(&suspender),
      usage_(&usage),
      queue_(&queue),
      waits_(&waits),
      make_transaction_(std::move(make_transaction)),
      count_wait_(std::move(count_wait)),
      tries_(loop) {
  for (Listeners* changes : {&records.journal_listeners(), &holds.release_listeners()}) {
    listening_.push_back(changes->Add([this] {
      if (!records_->journal().queue.empty()) wakeup_.Notify();
    }));
  }
  listening_.push_back(sampler.listeners().Add([this] { OnSample(); }));
}

void QueueScheduler::SetQuotas(Quotas quotas) {
  quotas_ = std::move(quotas);
  wakeup_.Notify();
}

void QueueScheduler::OnSample() {
  if (records_->journal().queue.empty()) return;
  std::map<std::string, uint64_t> before = std::exchange(sampled_bytes_, {});
  for (const DeviceStatus* device : sampler_->Statuses()) {
    if (!device->health.schedulable || !device->available_bytes) continue;
    sampled_bytes_[device->id] = *device->available_bytes;
    if (*device->available_bytes > before[device->id]) wakeup_.Notify();
  }
}

bool QueueScheduler::IsContested(const Owner& owner, bool by_user) const {
  return !records_->journal().queue.empty() ||
         !quotas_.LimitsOf(usage_->Describe(owner), by_user).empty();
}

std::vector<QueueTurn> QueueScheduler::Plan(const QueueFacts& reading,
                                            const QueuedRequest* newcomer) const {
  QueueFacts facts = usage_->WithLeases(reading);
  facts.stopped = stopped_;
  std::vector<const QueuedRequest*> requests;
  for (const QueuedRequest& queued : records_->journal().queue | std::views::values)
    requests.push_back(&queued);
  if (newcomer != nullptr) {
    requests.push_back(newcomer);
    facts.owners.try_emplace(newcomer->request.owner.Key(),
                             usage_->Describe(newcomer->request.owner));
  }
  return PlanQueue(requests, facts, quotas_);
}

std::map<std::string, uint64_t> QueueScheduler::WithWaits(std::map<std::string, uint64_t> ahead,
                                                          const QueuedRequest& queued) const {
  for (const auto& [gpu, bytes] : waits_->BytesAhead(queued.request.priority, queued.create_time))
    ahead[gpu] += bytes;
  return ahead;
}

Result<> QueueScheduler::CheckQuota(const LeaseRequest& request, const QueueFacts& reading) const {
  if (quotas_.empty()) return {};
  const UnixUser who = usage_->Describe(request.owner);
  GK_TRY(quotas_.CheckPriority(who, request.by_user, request.priority));
  return quotas_.CheckMemory(who, request.by_user, usage_->WithLeases(reading).owners,
                             AddedBytes(request, reading));
}

Async<std::vector<LeaseRecord>> QueueScheduler::Submit(LeaseRequest request, Deadline deadline) {
  GK_CO_TRY(
      quotas_.CheckPriority(usage_->Describe(request.owner), request.by_user, request.priority));
  QueuedRequest newcomer{.request = request, .create_time = time_->WallNow()};
  GK_CO_ASSIGN(newcomer.tokens, request.NewTokens());
  const Result<std::vector<LeaseRecord>> granted = co_await GrantNew(newcomer, deadline);
  if (granted || !request.may_wait || request.dry_run) co_return granted;
  GK_CO_TRY(CheckCanWait(request, granted.error()));
  queue_->Add(newcomer, granted.error());
  const Result<> saved = co_await records_->Saved().Wait(kNoDeadline);
  if (saved) co_return LeaseQueue::LeasesOf(newcomer);
  queue_->Remove(newcomer, "could not be saved");
  co_return FailWithNotSaved(saved.error());
}

Async<std::vector<LeaseRecord>> QueueScheduler::GrantNew(const QueuedRequest& newcomer,
                                                         Deadline deadline) {
  const LeaseRequest& request = newcomer.request;
  GrantTerms terms{newcomer.tokens};
  std::vector<std::string> passed;
  if (IsContested(request.owner, request.by_user)) {
    const QueueFacts reading = co_await usage_->ReadDevices();
    const std::vector<QueueTurn> turns = Plan(reading, &newcomer);
    const auto own = std::ranges::find(turns, &newcomer, &QueueTurn::queued);
    if (own->error) co_return std::unexpected(*own->error);
    terms.ahead_bytes = BytesAhead(turns, &newcomer, reading);
    terms.check = [this, request, reading] { return CheckQuota(request, reading); };
    passed = FindPassed(turns, newcomer);
  }
  terms.ahead_bytes = WithWaits(std::move(terms.ahead_bytes), newcomer);
  LeaseTransaction transaction = make_transaction_();
  const Result<std::vector<LeaseRecord>> granted =
      co_await transaction.Run(request, std::move(terms), time_->WallNow(), deadline);
  if (granted && !request.dry_run) queue_->CountPassing(passed);
  if (transaction.has_made_room() && !granted && request.may_wait)
    backoffs_[newcomer.tokens[0]].next_survey = time_->Now() + kPreemptionPause;
  co_return granted;
}

Result<> QueueScheduler::CheckCanWait(const LeaseRequest& request, const Error& refusal) const {
  const auto could_use = [&](const DeviceStatus* device) {
    const uint64_t capacity =
        device->memory ? device->memory->value.free_bytes + device->memory->value.used_bytes
                       : UINT64_MAX;
    return (device->mig_enabled != true || device->instance) &&
           CouldUse(request, device->id, capacity);
  };
  if (!TimeCanCure(refusal) ||
      std::cmp_less(std::ranges::count_if(sampler_->Statuses(), could_use), request.ids.size()))
    return std::unexpected(refusal);
  GK_TRY(quotas_.CheckMemory(usage_->Describe(request.owner), request.by_user, {},
                             request.total_bytes()));
  if (records_->journal().queue.size() < LeaseQueue::kMaxRequests) return {};
  return Fail(Reason::kQuotaExceeded, "The queue is full, with {} requests. Try again later.",
              LeaseQueue::kMaxRequests);
}

asio::awaitable<QueueScheduler::GrowthCheck> QueueScheduler::PrepareGrowth(LeaseRecord lease) {
  QueueFacts reading;
  if (IsContested(lease.owner, lease.by_user)) reading = co_await usage_->ReadDevices();
  co_return [this, lease, reading](uint64_t more_bytes, uint64_t available_bytes) -> Result<> {
    // A priority that its owner has lost since then no longer puts it ahead.
    const bool keeps_priority =
        quotas_.CheckPriority(usage_->Describe(lease.owner), lease.by_user, lease.priority)
            .has_value();
    const QueuedRequest growth{.request = {.ids = {lease.id},
                                           .devices = {lease.gpu},
                                           .size_bytes = more_bytes,
                                           .owner = lease.owner,
                                           .by_user = lease.by_user,
                                           .priority = keeps_priority ? lease.priority : 0},
                               .create_time = time_->WallNow()};
    const std::vector<QueueTurn> turns = Plan(reading, &growth);
    GK_TRY(CheckQuota(growth.request, reading));
    if (const auto own = std::ranges::find(turns, &growth, &QueueTurn::queued); own->error)
      return std::unexpected(*own->error);
    more_bytes = AddedBytes(growth.request, reading);
    const uint64_t ahead = WithWaits(BytesAhead(turns, &growth, reading), growth)[lease.gpu];
    const uint64_t left = SaturatingSubtract(available_bytes, ahead);
    if (ahead == 0 || more_bytes <= left) return {};
    return FailWithShortage({left, more_bytes - left},
                            std::format("Requests in the queue come first. Lease {} needs {} more",
                                        lease.id, FormatBytes(more_bytes)));
  };
}

Async<> QueueScheduler::Run() {
  std::optional<Cleanup> pace;
  while (true) {
    if (records_->journal().queue.empty()) {
      pace.reset();
      queue_->SetPlaces({});
      backoffs_.clear();
      stopped_.clear();
      sampler_->SetQueuedBytes({});
      co_await wakeup_.Wait(kNoDeadline);
      continue;
    }
    if (!pace) pace = sampler_->RequestOwnInterval(kQueueSampleInterval);
    const bool has_changed = co_await GrantNext();
    if (!has_changed) co_await wakeup_.Wait(Clock::now() + kQueueRetryPause);
  }
}

std::vector<QueueScheduler::Try> QueueScheduler::ChooseTries(const QueueFacts& reading) {
  const std::vector<QueueTurn> turns = Plan(reading, nullptr);
  queue_->SetPlaces(turns);
  std::map<std::string, uint64_t> queued_bytes = BytesAhead(turns, nullptr, reading);
  for (auto& [gpu, bytes] : queued_bytes)
    bytes = std::min(bytes, reading.gpus.at(gpu).capacity_bytes);
  sampler_->SetQueuedBytes(std::move(queued_bytes));
  if (!records_->status() || !suspender_->CheckNotStopping()) return {};
  std::erase_if(backoffs_, [now = time_->Now()](const auto& entry) {
    return now >= std::max(entry.second.next_try, entry.second.next_survey);
  });

  // The turns point into the queue, which may change during a try.
  std::vector<Try> tries;
  for (const QueueTurn& turn : turns) {
    const QueuedRequest& queued = *turn.queued;
    if (turn.verdict != QueueTurn::Verdict::kTry || tries_.contains(queued.id())) continue;
    const Backoff& backoff = backoffs_[queued.tokens[0]];
    if (time_->Now() < backoff.next_try) continue;
    const auto check = [this, queued, reading]() -> Result<> {
      if (queue_->Current(queued) == nullptr)
        return Fail(Reason::kLeaseFailed, "It has left the queue.");
      if (records_->journal().leases.size() + queued.tokens.size() > kMaxLeases)
        return Fail(Reason::kQuotaExceeded, "A node has {} leases at most.", kMaxLeases);
      return CheckQuota(queued.request, reading);
    };
    tries.push_back({queued,
                     {queued.tokens, WithWaits(BytesAhead(turns, &queued, reading), queued),
                      time_->Now() >= backoff.next_survey, check},
                     FindPassed(turns, queued)});
    if (tries.size() == kMaxTriesInARound) break;
  }
  return tries;
}

asio::awaitable<bool> QueueScheduler::CheckHolders(const std::vector<Try>& tries) {
  std::set<ProcessKey> holders = stopped_;
  for (const Try& next : tries) {
    if (next.queued.request.holder.process) holders.insert(*next.queued.request.holder.process);
  }
  if (holders.empty()) co_return false;
  const Result<> trusted = co_await proc_->CheckPids();
  const auto processes = co_await proc_->Identify(holders | std::ranges::to<std::vector>(),
                                                  ProcReader::Names::kWithout);
  if (!trusted || !processes) co_return false;
  std::set<ProcessKey> stopped;
  for (const auto& process : *processes | std::views::values) {
    if (process && process->stopped) stopped.insert(process->key);
  }
  bool has_changed = std::exchange(stopped_, stopped) != stopped;
  for (const Try& next : tries) {
    const std::optional<ProcessKey>& holder = next.queued.request.holder.process;
    if (!holder) continue;
    const Result<ProcessIdentity>& process = processes->at(holder->pid);
    if (process ? !process->zombie : process.error().reason != Reason::kNotFound) continue;
    queue_->Remove(next.queued, "has lost its holder");
    has_changed = true;
  }
  co_return has_changed;
}

asio::awaitable<bool> QueueScheduler::GrantNext() {
  const QueueFacts reading = co_await usage_->ReadDevices();
  const std::vector<Try> tries = ChooseTries(reading);
  if (co_await CheckHolders(tries)) co_return true;
  for (const Try& next : tries) {
    const SharedFuture<> outcome = tries_.Join(
        next.queued.id(), [this, next] { return TryQueued(next.queued, next.terms, next.passed); });
    const Result<> granted = co_await outcome.Wait(Clock::now() + kTryWait);
    // The grant has changed its owner's share, and so perhaps the order.
    if (granted) co_return true;
  }
  co_return false;
}

Async<> QueueScheduler::TryQueued(QueuedRequest queued, GrantTerms terms,
                                  std::vector<std::string> passed) {
  const bool may_make_room = terms.may_make_room;
  LeaseTransaction transaction = make_transaction_();
  const Result<std::vector<LeaseRecord>> granted = co_await transaction.Run(
      queued.request, std::move(terms), time_->WallNow(), Clock::now() + std::chrono::minutes(1));
  if (granted) {
    queue_->CountPassing(passed);
    count_wait_(time_->WallNow() - queued.create_time);
    co_return Result<>();
  }
  const Error& error = granted.error();
  // Its holder has outgrown its limit meanwhile.
  if (error.reason == Reason::kInUse) queue_->Fail(queued, error);
  VLOG(1) << "Lease " << queued.id() << " is not granted. " << error.message;
  Backoff& backoff = backoffs_[queued.tokens[0]];
  if (transaction.has_reserved()) backoff.next_try = time_->Now() + kQueueRetryPause;
  if (transaction.has_surveyed())
    backoff.next_survey =
        time_->Now() + (transaction.has_made_room() ? kPreemptionPause : kQueueRetryPause);
  // A grant that could not be saved had left the queue already.
  if (error.reason == Reason::kStorageFailed && records_->queued(queued.id()) == nullptr &&
      records_->lease(queued.id()) == nullptr)
    queue_->Add(queued, error);
  // Without a survey the error would not say whom it has passed over.
  if (may_make_room || transaction.has_reserved()) queue_->KeepWaiting(queued, error);
  co_return std::unexpected(error);
}

}  // namespace gpukeeper
