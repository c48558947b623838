#ifndef GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_FIT_H_
#define GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_FIT_H_

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "gpukeeper/fleet.h"

namespace gpukeeper {

// Memory on each of several distinct devices of one node.
struct Demand {
  uint64_t size_bytes = 0;
  uint32_t device_count = 1;
  // As in Lease and CreateLeaseRequest. They count only in a ReclaimSurvey.
  int32_t priority = 0;
  bool holder_allows_suspend = false;
};

// How a demand fits on a node, by its last known state. Only a lease makes that a promise.
struct Fit {
  // From the furthest from fitting to the nearest.
  enum class Verdict { kNodeDown, kNoDriver, kTooFewUsable, kTooSmall, kNoRoom, kFits };

  Verdict verdict = Verdict::kNodeDown;
  // Every device with room, tightest first. They point into what FitOn was given.
  std::vector<const v1::Device*> devices;
};

Fit FitOn(const FleetNode& node, Demand demand);
// For one node's devices, as from ListDevices. Never kNodeDown or kNoDriver.
Fit FitOn(const google::protobuf::RepeatedPtrField<v1::Device>& devices, Demand demand);

// Asks nodes by dry runs whether a demand would fit after reclaiming, which no view can tell:
// PyTorch's cache is seen only by asking it. That disturbs jobs a little, so an answer is kept for
// 2 s, a node is asked at most four times a second, and 32 nodes at once. It takes the scheduler's
// role. Thread-safe.
class ReclaimSurvey {
 public:
  using Plan = absl::StatusOr<v1::BatchCreateLeasesResponse>;

  // Each node's plan, in their order. It is RESOURCE_EXHAUSTED where reclaiming would not do, and
  // DEADLINE_EXCEEDED where the node could not be asked, or did not answer, within `patience`.
  std::vector<Plan> Ask(const std::vector<Fleet::NodePtr>& nodes, Demand demand,
                        std::chrono::milliseconds patience);

 private:
  using Clock = std::chrono::steady_clock;
  using Call = Future<v1::BatchCreateLeasesResponse>;
  struct Question {
    Call call;
    Clock::time_point time;
  };

  // Empty if the limits forbid asking now.
  std::optional<Call> Begin(const FleetNode& node, Demand demand);
  void DropOldAnswers();

  std::mutex mutex_;
  // By address and demand.
  std::map<std::tuple<std::string, uint64_t, uint32_t, int32_t, bool>, Question> questions_;
  std::map<std::string, Clock::time_point> last_asked_;
  std::vector<Question> under_way_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_FIT_H_
