#include "server/daemon/memory/lease_manager.h"

#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "core/gate/limit_notes.h"

namespace gpukeeper {
namespace {

using Leases = std::vector<LeaseRecord>;

std::unexpected<Error> FailWithTaken(const std::string& id) {
  return Fail(
      Reason::kAlreadyExists,
      "Lease {} exists, from another request. Pick another id, or delete it if it is yours.", id);
}

}  // namespace

Async<Leases> LeaseManager::Create(LeaseRequest request, Deadline deadline) {
  // The retry finds out whether the disk has recovered, before anything is taken for the lease.
  if (!records_->status()) {
    const Result<> saved = co_await records_->Saved().Wait(deadline);
    if (!saved) co_return FailWithNotSaved(saved.error());
  }
  for (const std::string& id : request.ids) {
    const auto other = under_way_.find(id);
    if (other != under_way_.end() && other->second.Fingerprint() != request.Fingerprint())
      co_return FailWithTaken(id);
  }
  if (const auto repeated = running_.Find(request.ids[0]))
    co_return co_await repeated->Wait(deadline);
  GK_CO_ASSIGN(const Leases granted, FindGranted(request));
  if (!granted.empty()) {
    GK_CO_TRY(co_await records_->Saved().Wait(deadline));
    co_return granted;
  }
  GK_CO_TRY(suspender_->CheckNotStopping());
  GK_CO_TRY(CheckCounts(request));
  GK_CO_TRY(CheckTokenIsFree(request));
  const SharedFuture<Leases> outcome =
      request.dry_run ? Spawn(*loop_, [this, request,
                                       deadline] { return scheduler_->Submit(request, deadline); })
                      : Start(request, deadline);
  co_return co_await outcome.Wait(deadline);
}

Result<Leases> LeaseManager::FindGranted(const LeaseRequest& request) const {
  Leases granted;
  for (const std::string& id : request.ids) {
    if (const QueuedRequest* queued = records_->queued(id)) {
      if (queued->request.ids != request.ids ||
          queued->request.Fingerprint() != request.Fingerprint())
        return FailWithTaken(id);
      return LeaseQueue::LeasesOf(*queued);
    }
    const LeaseRecord* lease = records_->lease(id);
    if (lease == nullptr) continue;
    if (lease->request != request.Fingerprint()) return FailWithTaken(id);
    if (lease->state != LeaseRecord::State::kFailed) granted.push_back(*lease);
  }
  if (granted.empty() || granted.size() == request.ids.size()) return granted;
  return Fail(Reason::kAlreadyExists,
              "Only a part of batch {} is left, such as lease {}. Delete that part first.",
              request.batch_id, granted[0].id);
}

Result<> LeaseManager::CheckCounts(const LeaseRequest& request) const {
  const Journal& journal = records_->journal();
  const std::string owner = request.owner.Key();
  size_t of_node = journal.leases.size() + request.ids.size();
  size_t of_user = request.ids.size();
  for (const auto& [id, other] : under_way_) {
    if (records_->lease(id) != nullptr || records_->queued(id) != nullptr) continue;
    ++of_node;
    of_user += other.owner.Key() == owner ? 1 : 0;
  }
  if (of_node > QueueScheduler::kMaxLeases)
    return Fail(Reason::kQuotaExceeded, "A node has {} leases at most. Delete some.",
                QueueScheduler::kMaxLeases);
  if (!request.by_user) return {};
  for (const LeaseRecord& lease : journal.leases | std::views::values)
    of_user += lease.owner.Key() == owner ? 1 : 0;
  for (const QueuedRequest& queued : journal.queue | std::views::values)
    of_user += queued.request.owner.Key() == owner ? queued.tokens.size() : 0;
  if (of_user <= kMaxLeasesPerUser) return {};
  return Fail(Reason::kQuotaExceeded,
              "A user has {} leases at most, queued ones included. Delete some.",
              kMaxLeasesPerUser);
}

Result<> LeaseManager::CheckTokenIsFree(const LeaseRequest& request) const {
  if (request.token.empty()) return {};
  // The notes of limits go by a token's prefix.
  const auto clashes = [&](const std::string& token) {
    return LimitNote::PrefixOf(token) == LimitNote::PrefixOf(request.token);
  };
  bool is_taken = false;
  for (const auto& [id, lease] : records_->journal().leases)
    is_taken |= id != request.ids[0] && clashes(lease.token);
  for (const QueuedRequest& queued : records_->journal().queue | std::views::values)
    is_taken |= std::ranges::any_of(queued.tokens, clashes);
  for (const LeaseRequest& other : under_way_ | std::views::values)
    is_taken |= clashes(other.token);
  if (!is_taken) return {};
  return Fail(Reason::kAlreadyExists,
              "Another lease has this token, or one that begins alike. Give a random one.");
}

SharedFuture<Leases> LeaseManager::Start(const LeaseRequest& request, Deadline deadline) {
  for (const std::string& id : request.ids) {
    if (const Result<LeaseRecord> failed = table_->Find(id)) table_->End(*failed, "is tried again");
    under_way_[id] = request;
  }
  return running_.Join(request.ids[0], [this, request, deadline]() -> Async<Leases> {
    const Result<Leases> leases = co_await scheduler_->Submit(request, deadline);
    for (const std::string& id : request.ids) under_way_.erase(id);
    co_return leases;
  });
}

}  // namespace gpukeeper
