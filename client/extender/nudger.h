#ifndef GPUKEEPER_CLIENT_EXTENDER_NUDGER_H_
#define GPUKEEPER_CLIENT_EXTENDER_NUDGER_H_

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "client/extender/judge.h"

namespace gpukeeper::extender {

// Has pending pods tried again once there is room. The scheduler learns nothing of GPU memory by
// itself, but does retry a pod that changes. Thread-safe.
class Nudger {
 public:
  Nudger(const KubeApi& api, const Mirror<Pod>& pods, const Mirror<SharedNode>& nodes,
         Judge& judge);

  // The scheduler has offered these nodes for a pod, and none fitted.
  void NoteRefusal(const Pod& pod, const std::vector<std::string>& offered);

 private:
  using Clock = std::chrono::steady_clock;
  using Names = std::vector<std::string>;
  struct Waiter {
    // Null if the scheduler has not asked about it since the extender started.
    std::shared_ptr<const Names> offered;
    Clock::time_point next_nudge;
    // It grows while nudges do not help, as when the scheduler has reasons of its own.
    std::chrono::seconds pause{2};
  };

  void Round(const std::stop_token& stop);
  void Nudge(const Pod& pod) const;

  const KubeApi* api_;
  const Mirror<Pod>* pods_;
  const Mirror<SharedNode>* nodes_;
  Judge* judge_;
  std::mutex mutex_;
  // By UID.
  std::map<std::string, Waiter> waiters_;
  // Pods of one kind are offered the same, and share it.
  std::shared_ptr<const Names> last_offered_;
  std::jthread thread_;
};

}  // namespace gpukeeper::extender

#endif  // GPUKEEPER_CLIENT_EXTENDER_NUDGER_H_
