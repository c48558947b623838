#include "server/daemon/memory/queue_plan.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <tuple>

#include "core/base/bytes.h"
#include "core/nvml/readings.h"

namespace gpukeeper {
namespace {

using Verdict = QueueTurn::Verdict;

struct Contender {
  const QueuedRequest* queued;
  const OwnerUse* use;

  auto Rank() const {
    const bool is_overdue = queued->times_passed >= kMaxTimesPassed;
    return std::tuple(-queued->request.priority, !is_overdue, is_overdue ? 0 : use->bytes,
                      queued->create_time, std::string_view(queued->id()));
  }
};

// Also books the request in its quotas. One that its owner's own quota keeps back takes nothing
// from the owner's groups.
Result<> BookQuotas(const std::vector<Quotas::Limit>& limits, uint64_t bytes,
                    std::map<std::string, uint64_t>& used) {
  Result<> fits;
  for (const Quotas::Limit& limit : limits) {
    if (fits) fits = Quotas::CheckFits(limit, used[limit.scope], bytes);
    // Since the quota was lowered, it cannot be granted at all.
    if (bytes > limit.bytes) return Quotas::CheckFits(limit, 0, bytes);
  }
  for (const Quotas::Limit& limit : limits) {
    uint64_t& booked = used[limit.scope];
    booked = SaturatingAdd(booked, bytes);
    if (booked > limit.bytes && !limit.scope.starts_with("group ")) break;
  }
  return fits;
}

}  // namespace

bool CouldUse(const LeaseRequest& request, const std::string& gpu, uint64_t capacity_bytes) {
  return request.accepts(gpu) && request.size_bytes <= capacity_bytes &&
         (request.ids.size() == 1 || !nvml::IsMigUuid(gpu));
}

uint64_t AddedBytes(const LeaseRequest& request, const QueueFacts& facts) {
  if (const auto grown = facts.beyond_lease_bytes.find(request.ids[0]);
      grown != facts.beyond_lease_bytes.end())
    return SaturatingSubtract(request.size_bytes, grown->second);
  // With a choice of devices, the lease may not end up where its holder is.
  const size_t choices = request.devices.empty() ? facts.gpus.size() : request.devices.size();
  if (request.holder == Holder() || choices > request.ids.size()) return request.total_bytes();
  const LeaseRecord lease{.holder = request.holder};
  std::map<std::string, uint64_t> used;
  for (const UnleasedUse& use : facts.unleased) {
    if (request.accepts(use.gpu) && use.process.user_id == request.owner.user_id &&
        use.process.Holds(lease))
      used[use.gpu] += use.bytes;
  }
  uint64_t added = request.total_bytes();
  for (const uint64_t bytes : used | std::views::values)
    added = SaturatingSubtract(added, std::min(bytes, request.size_bytes));
  return added;
}

std::vector<QueueTurn> PlanQueue(const std::vector<const QueuedRequest*>& queue,
                                 const QueueFacts& facts, const Quotas& quotas) {
  std::vector<Contender> order;
  order.reserve(queue.size());
  for (const QueuedRequest* queued : queue)
    order.push_back({queued, &facts.owners.at(queued->request.owner.Key())});
  std::ranges::sort(order, {}, &Contender::Rank);

  std::map<std::string, uint64_t> quota_use = quotas.UseOfScopes(facts.owners);
  std::map<std::string, uint64_t> ahead;
  std::vector<QueueTurn> turns;
  turns.reserve(order.size());
  for (const auto& [queued, use] : order) {
    const LeaseRequest& request = queued->request;
    QueueTurn& turn = turns.emplace_back(queued);
    auto usable = facts.gpus | std::views::filter([&](const auto& gpu) {
                    return CouldUse(request, gpu.first, gpu.second.capacity_bytes);
                  });
    if (std::cmp_less(std::ranges::distance(usable), request.ids.size())) {
      turn.verdict = Verdict::kTooFewDevices;
      continue;
    }
    if (request.holder.process && facts.stopped.contains(*request.holder.process)) {
      turn.verdict = Verdict::kHolderStopped;
      continue;
    }
    // Its quota may have been lowered since it came.
    Result<> booked = quotas.CheckPriority(use->who, request.by_user, request.priority);
    if (booked && !quotas.empty())
      booked = BookQuotas(quotas.LimitsOf(use->who, request.by_user), AddedBytes(request, facts),
                          quota_use);
    if (!booked) {
      turn.verdict = Verdict::kOverQuota;
      turn.error = booked.error();
      continue;
    }
    // The first for a device is always tried: its holder may be there already, or it may make room.
    const auto is_open = [&](const auto& gpu) {
      return ahead[gpu.first] == 0 ||
             SaturatingSubtract(gpu.second.available_bytes, ahead[gpu.first]) >= request.size_bytes;
    };
    if (std::cmp_less(std::ranges::count_if(usable, is_open), request.ids.size()))
      turn.verdict = Verdict::kBehind;
    for (const std::string& gpu : usable | std::views::keys) ahead[gpu] += request.size_bytes;
  }
  return turns;
}

std::map<std::string, uint64_t> BytesAhead(const std::vector<QueueTurn>& turns,
                                           const QueuedRequest* queued, const QueueFacts& facts) {
  std::map<std::string, uint64_t> ahead;
  for (const QueueTurn& turn : turns) {
    if (turn.queued == queued) break;
    if (!turn.waits_for_memory()) continue;
    for (const auto& [gpu, room] : facts.gpus) {
      if (CouldUse(turn.queued->request, gpu, room.capacity_bytes))
        ahead[gpu] += turn.queued->request.size_bytes;
    }
  }
  return ahead;
}

std::vector<std::string> FindPassed(const std::vector<QueueTurn>& turns,
                                    const QueuedRequest& granted) {
  std::set<std::string> seen = {granted.request.owner.Key()};
  std::vector<std::string> passed;
  const auto own = std::ranges::find(turns, &granted, &QueueTurn::queued);
  for (const QueueTurn& turn : std::ranges::subrange(own, turns.end())) {
    const QueuedRequest& other = *turn.queued;
    if (other.request.priority == granted.request.priority && turn.verdict <= Verdict::kOverQuota &&
        other.create_time < granted.create_time && seen.insert(other.request.owner.Key()).second)
      passed.push_back(other.id());
  }
  return passed;
}

}  // namespace gpukeeper
