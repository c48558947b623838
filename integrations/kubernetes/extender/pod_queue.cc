#include "integrations/kubernetes/extender/pod_queue.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "integrations/kubernetes/extender/pod_leases.h"

namespace gpukeeper::kubernetes {
namespace {

// Granted memory waits this long for the scheduler to bind its pod.
constexpr std::chrono::seconds kBindTimeout{30};
constexpr size_t kMaxNewPlacesPerRound = 32;

auto TermsOf(const PodRequest& request) {
  return std::tuple(request.demand.size_bytes, request.demand.device_count, request.limit_bytes,
                    request.spreads);
}

}  // namespace

std::set<std::string> PodQueue::Update(std::vector<Refused> pods, const std::stop_token& stop) {
  std::ranges::sort(pods, {}, [](const Refused& refused) {
    const Pod& pod = *refused.pod;
    return std::tuple<int32_t, const std::string&, const std::string&>(
        -pod.request->demand.priority, pod.create_time, pod.name);
  });
  std::set<std::string> unbound;
  Replace(Review(pods, unbound));

  std::set<std::string> taken;
  // `taken` only grows, so a later pod of the same kind would find no node either.
  std::set<std::tuple<std::shared_ptr<const Names>, uint64_t, uint32_t>> without_node;
  size_t added = 0;
  for (const Refused& refused : pods) {
    const Pod& pod = *refused.pod;
    if (const auto place = places_.find(pod.uid); place != places_.end()) {
      taken.insert(place->second.node);
      continue;
    }
    const std::tuple kind(refused.offered, pod.request->demand.size_bytes,
                          pod.request->demand.device_count);
    if (stop.stop_requested() || added == kMaxNewPlacesPerRound) break;
    if (unbound.contains(pod.uid) || without_node.contains(kind)) continue;
    const Fleet::NodePtr daemon = ChooseDaemon(refused, taken);
    if (!daemon) {
      without_node.insert(kind);
      continue;
    }
    taken.insert(daemon->name());
    ++added;
    // First, or the leases would look abandoned. If they cannot be had, the next review drops it.
    {
      const std::scoped_lock lock(mutex_);
      places_[pod.uid] = {daemon->name(), refused.pod};
    }
    const absl::Status queued = QueueLeases(daemon->client, pod);
    LOG_IF(INFO, queued.ok()) << "Pod " << pod.title() << " waits in the queue of "
                              << daemon->name() << ".";
    LOG_IF_EVERY_N_SEC(WARNING, !queued.ok(), 10) << "Pod " << pod.title() << " cannot wait on "
                                                  << daemon->name() << ". " << queued.message();
  }
  return unbound;
}

PodQueue::Places PodQueue::Review(const std::vector<Refused>& pods,
                                  std::set<std::string>& unbound) const {
  std::vector<std::pair<Place, Future<v1::Lease>>> asked;
  for (const auto& [pod, offered] : pods) {
    const auto found = places_.find(pod->uid);
    if (found == places_.end()) continue;
    const Place& place = found->second;
    if (place.grant_time && Clock::now() > *place.grant_time + kBindTimeout) {
      unbound.insert(pod->uid);
    } else if (const Fleet::NodePtr daemon = UsableDaemon(*pod, place.node);
               daemon && std::ranges::binary_search(*offered, place.node) &&
               TermsOf(*pod->request) == TermsOf(*place.pod->request)) {
      asked.emplace_back(place, GetFirstLease(daemon->client, *pod));
    }
  }
  Places standing;
  for (auto& [place, answer] : asked) {
    const absl::StatusOr<v1::Lease> lease = answer.Get();
    if (absl::IsNotFound(lease.status()) || (lease.ok() && lease->state() == v1::Lease::FAILED))
      continue;
    const bool is_granted =
        lease.ok() && (lease->state() == v1::Lease::HELD || lease->state() == v1::Lease::CLAIMED);
    if (is_granted && !place.grant_time) place.grant_time = Clock::now();
    standing[place.pod->uid] = place;
  }
  return standing;
}

Fleet::NodePtr PodQueue::UsableDaemon(const Pod& pod, const std::string& node) const {
  Fleet::NodePtr daemon = scorer_->Daemon(node).value_or(nullptr);
  return daemon && FitOn(*daemon, pod.request->demand).verdict >= Fit::Verdict::kNoRoom ? daemon
                                                                                        : nullptr;
}

Fleet::NodePtr PodQueue::ChooseDaemon(const Refused& refused,
                                      const std::set<std::string>& taken) const {
  const uint32_t count = refused.pod->request->demand.device_count;
  Fleet::NodePtr best;
  uint64_t most_bytes = 0;
  for (const std::string& node : *refused.offered) {
    const Fleet::NodePtr daemon = taken.contains(node) ? nullptr : UsableDaemon(*refused.pod, node);
    if (!daemon) continue;
    const std::vector<const v1::Device*> devices = FitOn(*daemon, {0, count}).devices;
    const uint64_t bytes = devices.at(devices.size() - count)->memory().available_bytes();
    if (best && bytes <= most_bytes) continue;
    best = daemon;
    most_bytes = bytes;
  }
  return best;
}

void PodQueue::Replace(Places places) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [uid, place] : places_) {
    if (!places.contains(uid)) syncs_->Schedule(place.node, Clock::now());
  }
  places_ = std::move(places);
}

bool PodQueue::HasPlace(const std::string& pod_uid, const std::string& node) const {
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find(pod_uid);
  return place != places_.end() && place->second.node == node;
}

std::string PodQueue::GrantedNode(const std::string& pod_uid) const {
  const std::scoped_lock lock(mutex_);
  const auto place = places_.find(pod_uid);
  return place != places_.end() && place->second.grant_time ? place->second.node : "";
}

}  // namespace gpukeeper::kubernetes
