#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_POD_REQUEUER_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_POD_REQUEUER_H_

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "integrations/kubernetes/extender/pod_queue.h"

namespace gpukeeper::kubernetes {

// Has pending pods tried again once there is room, and tells the queue which ones wait. The
// scheduler learns nothing of GPU memory by itself, but does retry a pod that changes. Thread-safe.
class PodRequeuer {
 public:
  PodRequeuer(const KubeApi& api, const Informer<Pod>& pods, Scorer& scorer, PodQueue& queue);

  // The scheduler has offered these nodes for a pod, and none fitted.
  void NoteRefusal(const Pod& pod, const std::vector<std::string>& offered);

 private:
  using Clock = std::chrono::steady_clock;
  using Names = std::vector<std::string>;
  struct Waiter {
    // Null if the scheduler has not asked about it since the extender started, or since it
    // passed up a grant.
    std::shared_ptr<const Names> offered;
    Clock::time_point next_requeue;
    // It grows while nudges do not help, as when the scheduler has reasons of its own.
    std::chrono::seconds pause{2};
  };

  void Round(const std::stop_token& stop);
  void UpdateQueue(const std::vector<Informer<Pod>::Pointer>& pending, const std::stop_token& stop);
  void Requeue(const Pod& pod) const;

  const KubeApi* api_;
  const Informer<Pod>* pods_;
  Scorer* scorer_;
  PodQueue* queue_;
  std::mutex mutex_;
  // By UID.
  std::map<std::string, Waiter> waiters_;
  // Pods of one kind are offered the same, and share it.
  std::shared_ptr<const Names> last_offered_;
  std::jthread thread_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_POD_REQUEUER_H_
