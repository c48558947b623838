#include "server/daemon/leases/grantor.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace gpukeeper {
namespace {

using Leases = std::vector<LeaseRecord>;

std::unexpected<Error> FailWithTaken(const std::string& id) {
  return Fail(Reason::kAlreadyExists,
              "Lease {} exists, from another request. Delete it, or pick another id.", id);
}

}  // namespace

Async<Leases> Grantor::Create(LeaseRequest request, Deadline deadline) {
  for (const std::string& id : request.ids) {
    const auto other = work_.find(id);
    if (other == work_.end()) continue;
    if (other->second.fingerprint != request.Fingerprint()) co_return FailWithTaken(id);
    const Promise<Leases> outcome = other->second.outcome;
    co_return co_await outcome.Wait(deadline);
  }
  GK_CO_ASSIGN(const Leases granted, FindGranted(request));
  if (!granted.empty()) {
    GK_CO_TRY(co_await node_->records.Saved().Wait(deadline));
    co_return granted;
  }
  GK_CO_TRY(suspender_->CheckNotStopping());
  const size_t unbooked = std::ranges::count_if(
      work_, [this](const auto& entry) { return node_->records.lease(entry.first) == nullptr; });
  if (node_->records.journal().leases.size() + unbooked + request.ids.size() > kMaxLeases)
    co_return Fail(Reason::kQuotaExceeded, "A node has {} leases at most. Delete some.",
                   kMaxLeases);
  const Promise<Leases> outcome =
      request.dry_run
          ? Spawn(node_->loop, [this, request, deadline] { return Run(request, deadline); })
          : Start(request, deadline);
  co_return co_await outcome.Wait(deadline);
}

Result<Leases> Grantor::FindGranted(const LeaseRequest& request) const {
  Leases granted;
  for (const std::string& id : request.ids) {
    const LeaseRecord* lease = node_->records.lease(id);
    if (lease == nullptr) continue;
    if (lease->request != request.Fingerprint()) return FailWithTaken(id);
    if (lease->state != LeaseRecord::State::kFailed) granted.push_back(*lease);
  }
  if (granted.empty() || granted.size() == request.ids.size()) return granted;
  return Fail(Reason::kAlreadyExists,
              "Only a part of batch {} is left, such as lease {}. Delete that part first.",
              request.batch_id, granted[0].id);
}

Async<Leases> Grantor::Run(LeaseRequest request, Deadline deadline) {
  Grant grant({*node_, *book_, room_maker_, room_turns_}, std::move(request), deadline);
  co_return co_await grant.Run();
}

Promise<Leases> Grantor::Start(const LeaseRequest& request, Deadline deadline) {
  const Work work{request.Fingerprint()};
  for (const std::string& id : request.ids) {
    if (const Result<LeaseRecord> failed = book_->Find(id)) book_->End(*failed, "is tried again");
    work_.emplace(id, work);
  }
  Spawn(node_->loop, [this, request, deadline, outcome = work.outcome]() -> Async<> {
    const Result<Leases> leases = co_await Run(request, deadline);
    for (const std::string& id : request.ids) work_.erase(id);
    outcome.Resolve(leases);
    co_return Result<>();
  });
  return work.outcome;
}

}  // namespace gpukeeper
