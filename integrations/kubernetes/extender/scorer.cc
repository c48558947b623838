#include "integrations/kubernetes/extender/scorer.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <numeric>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/units.h"

namespace gpukeeper::kubernetes {
namespace {

constexpr std::chrono::seconds kSurveyTimeout{1};
constexpr std::chrono::seconds kExpectedRoomLifetime{2};
constexpr const char* kDown = "node(s) had no gpukeeperd that answers";

std::string ReasonFor(Fit::Verdict verdict, Demand demand) {
  const std::string gpus =
      demand.device_count == 1 ? "no GPU" : std::format("fewer than {} GPUs", demand.device_count);
  switch (verdict) {
    case Fit::Verdict::kNodeDown:
      return kDown;
    case Fit::Verdict::kNoDriver:
      return "node(s) had no usable NVIDIA driver";
    case Fit::Verdict::kTooFewUsable:
      return std::format("node(s) had {} healthy and uncordoned", gpus);
    case Fit::Verdict::kTooSmall:
      return std::format("node(s) had {} as large as {}", gpus, FormatBytes(demand.size_bytes));
    default:
      return std::format("node(s) had {} with {} available", gpus, FormatBytes(demand.size_bytes));
  }
}

// Of every usable device, ascending.
std::vector<uint64_t> RoomsOf(const FleetNode& daemon, Demand demand) {
  std::vector<uint64_t> sizes;
  for (const v1::Device* device : FitOn(daemon, {0, demand.device_count}).devices)
    sizes.push_back(device->memory().available_bytes());
  return sizes;
}

// Higher is better. Mostly by the devices that it would get, and among equals by the whole node.
double Merit(const std::vector<uint64_t>& sizes, const PodRequest& request) {
  const auto sum = [](std::span<const uint64_t> part) {
    return std::accumulate(part.begin(), part.end(), 0.0);
  };
  const double whole = sum(sizes) / static_cast<double>(sizes.size()) / Scorer::kBestScore;
  if (request.spreads) return sum(std::span(sizes).last(request.demand.device_count)) + whole;
  return -sum({std::ranges::lower_bound(sizes, request.demand.size_bytes),
               request.demand.device_count}) -
         whole;
}

}  // namespace

absl::StatusOr<Fleet::NodePtr> Scorer::Daemon(const std::string& node) const {
  const auto shared = nodes_->Find(node);
  if (!shared)
    return absl::NotFoundError(std::format("node(s) lacked the label {}=true", kSharedLabel));
  if (!shared->plugin_resource.empty())
    return absl::FailedPreconditionError(std::format(
        "node(s) advertised {}, so a device plugin owns the GPUs", shared->plugin_resource));
  if (std::ranges::any_of(
          slices_, [&](const auto* slices) { return slices->HasKeyStartingWith(node + "/"); }))
    return absl::FailedPreconditionError(
        std::format("node(s) had GPUs that the DRA driver {} owns", kNvidiaDraDriver));
  Fleet::NodePtr daemon = fleet_->Find(node);
  if (!daemon || !daemon->live()) return absl::UnavailableError(kDown);
  return daemon;
}

Scorer::Verdicts Scorer::Filter(const Pod& pod, const std::vector<std::string>& nodes) {
  Verdicts verdicts;
  if (!pod.request.ok()) {
    for (const std::string& node : nodes)
      verdicts.refused.emplace_back(node, pod.request.status().message());
    return verdicts;
  }
  if (!pod.asks()) return {nodes};
  const Demand demand = pod.request->demand;
  std::vector<Fleet::NodePtr> full;
  for (const std::string& node : nodes) {
    const absl::StatusOr<Fleet::NodePtr> daemon = Daemon(node);
    if (!daemon.ok()) {
      verdicts.refused.emplace_back(node, daemon.status().message());
    } else if (const Fit::Verdict verdict = FitOn(**daemon, demand).verdict;
               verdict == Fit::Verdict::kFits) {
      verdicts.fitting.push_back(node);
    } else if (verdict == Fit::Verdict::kNoRoom) {
      full.push_back(*daemon);
    } else {
      verdicts.refused.emplace_back(node, ReasonFor(verdict, demand));
    }
  }
  std::vector<ReclaimSurvey::Plan> plans;
  if (verdicts.fitting.empty()) plans = survey_.Ask(full, demand, kSurveyTimeout);
  const std::string no_room = ReasonFor(Fit::Verdict::kNoRoom, demand);
  for (size_t i = 0; i < full.size(); ++i) {
    if (!plans.empty() && plans[i].ok()) {
      verdicts.fitting.push_back(full[i]->name());
    } else {
      const bool tried = !plans.empty() && absl::IsResourceExhausted(plans[i].status());
      verdicts.refused.emplace_back(full[i]->name(), no_room + (tried ? " or reclaimable" : ""));
    }
  }
  return verdicts;
}

std::vector<int> Scorer::Score(const Pod& pod, const std::vector<std::string>& nodes) {
  std::vector<int> scores(nodes.size());
  if (!pod.asks()) return scores;
  const PodRequest& request = *pod.request;
  const std::scoped_lock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  std::erase_if(expected_, [&](const auto& entry) { return entry.second.until < now; });
  // A node that must reclaim has no merit, and scores 0.
  std::map<size_t, double> merits;
  std::map<size_t, AvailableSizes> sizes;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Fleet::NodePtr daemon = Daemon(nodes[i]).value_or(nullptr);
    if (!daemon || FitOn(*daemon, request.demand).verdict != Fit::Verdict::kFits) continue;
    sizes[i] =
        request.spreads ? ExpectedSizes(*daemon, request.demand) : RoomsOf(*daemon, request.demand);
    merits[i] = Merit(sizes[i], request);
  }
  if (merits.empty()) return scores;
  const auto [least, most] = std::ranges::minmax(merits | std::views::values);
  for (const auto& [i, merit] : merits)
    scores[i] =
        1 + static_cast<int>((kBestScore - 2) * (merit - least) / std::max(most - least, 1.0));
  // Among equals always the same, whatever order the scheduler gives them in.
  const size_t best = std::ranges::max_element(merits, {}, [&](const auto& entry) {
                        return std::pair(entry.second, std::string_view(nodes[entry.first]));
                      })->first;
  scores[best] = kBestScore;
  if (request.spreads) {
    for (uint64_t& room : std::span(sizes[best]).last(request.demand.device_count))
      room -= std::min(room, request.demand.size_bytes);
    std::ranges::sort(sizes[best]);
    expected_[nodes[best]] = {sizes[best], now + kExpectedRoomLifetime};
  }
  return scores;
}

Scorer::AvailableSizes Scorer::ExpectedSizes(const FleetNode& daemon, Demand demand) const {
  AvailableSizes sizes = RoomsOf(daemon, demand);
  if (const auto expected = expected_.find(daemon.name()); expected != expected_.end()) {
    // The lesser, so that a pod that the view has caught up with counts once.
    for (size_t i = 0; i < sizes.size() && sizes.size() == expected->second.sizes.size(); ++i)
      sizes[i] = std::min(sizes[i], expected->second.sizes[i]);
  }
  return sizes;
}

}  // namespace gpukeeper::kubernetes
