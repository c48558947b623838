#ifndef GPUKEEPER_CLIENT_EXTENDER_JUDGE_H_
#define GPUKEEPER_CLIENT_EXTENDER_JUDGE_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "client/extender/mirror.h"
#include "client/extender/objects.h"

namespace gpukeeper::extender {

// Says where a pod fits and how well, from the live view. Thread-safe.
class Judge {
 public:
  static constexpr int kBestScore = 10;

  struct Verdicts {
    std::vector<std::string> fitting;
    // Each node with why not. The scheduler counts equal reasons, so they hold nothing of one
    // node's.
    std::vector<std::pair<std::string, std::string>> refused;
  };

  Judge(const Fleet& fleet, const Mirror<SharedNode>& nodes) : fleet_(&fleet), nodes_(&nodes) {}

  // If no node has room now, those fit that say within a second that they could reclaim it.
  Verdicts Filter(const Pod& pod, const std::vector<std::string>& nodes);

  // From 0 to kBestScore, in the nodes' order. A pod that spreads is expected on its best node.
  std::vector<int> Score(const Pod& pod, const std::vector<std::string>& nodes);

  // The node's daemon, if pods may share its GPUs. The message is a reason as in Verdicts.
  absl::StatusOr<Fleet::NodePtr> Daemon(const std::string& node) const;

 private:
  // What each of a node's devices has available, ascending.
  using Rooms = std::vector<uint64_t>;
  // The view lags, and without this a burst of replicas would all go to the same place.
  struct Expectation {
    Rooms rooms;
    std::chrono::steady_clock::time_point until;
  };

  Rooms ExpectedRooms(const FleetNode& daemon, Demand demand) const;

  const Fleet* fleet_;
  const Mirror<SharedNode>* nodes_;
  ReclaimSurvey survey_;
  std::mutex mutex_;
  // By node.
  std::map<std::string, Expectation> expected_;
};

}  // namespace gpukeeper::extender

#endif  // GPUKEEPER_CLIENT_EXTENDER_JUDGE_H_
