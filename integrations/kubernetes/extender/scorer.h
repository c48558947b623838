#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_SCORER_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_SCORER_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "integrations/kubernetes/api/informer.h"
#include "integrations/kubernetes/api/node.h"
#include "integrations/kubernetes/extender/pod.h"

namespace gpukeeper::kubernetes {

inline constexpr const char* kSharedLabel = "gpukeeper/shared";

// Says where a pod fits and how well, from the live view. Thread-safe.
class Scorer {
 public:
  static constexpr int kBestScore = 10;

  struct Verdicts {
    std::vector<std::string> fitting;
    // Each node with why not. The scheduler counts equal reasons, so they hold nothing of one
    // node's.
    std::vector<std::pair<std::string, std::string>> refused;
  };

  // `nodes` are those that are labelled for sharing, and `slices` those of NVIDIA's DRA driver.
  Scorer(const Fleet& fleet, const Informer<Node>& nodes,
         std::vector<const Informer<ResourceSlice>*> slices)
      : fleet_(&fleet), nodes_(&nodes), slices_(std::move(slices)) {}

  // If no node has room now, those fit that say within a second that they could reclaim it.
  Verdicts Filter(const Pod& pod, const std::vector<std::string>& nodes);

  // From 0 to kBestScore, in the nodes' order. A pod that spreads is expected on its best node.
  std::vector<int> Score(const Pod& pod, const std::vector<std::string>& nodes);

  // The node's daemon, if pods may share its GPUs. The message is a reason as in Verdicts.
  absl::StatusOr<Fleet::NodePtr> Daemon(const std::string& node) const;

 private:
  // What each of a node's devices has available, ascending.
  using AvailableSizes = std::vector<uint64_t>;
  // The view lags, and without this a burst of replicas would all go to the same place.
  struct Expectation {
    AvailableSizes sizes;
    std::chrono::steady_clock::time_point until;
  };

  AvailableSizes ExpectedSizes(const FleetNode& daemon, Demand demand) const;

  const Fleet* fleet_;
  const Informer<Node>* nodes_;
  std::vector<const Informer<ResourceSlice>*> slices_;
  ReclaimSurvey survey_;
  std::mutex mutex_;
  // By node.
  std::map<std::string, Expectation> expected_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_SCORER_H_
