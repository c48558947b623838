#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_LEASE_SYNCER_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_LEASE_SYNCER_H_

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "integrations/kubernetes/extender/binder.h"
#include "integrations/kubernetes/extender/pod_queue.h"

namespace gpukeeper::kubernetes {

// Makes each node's leases match its pods: renews them, takes lapsed ones again, and deletes those
// of pods that have ended.
class LeaseSyncer {
 public:
  LeaseSyncer(const Fleet& fleet, const Informer<Pod>& pods, Binder& binder,
              const PodQueue& pod_queue, WorkQueue& queue);

 private:
  using PodsByNode = std::map<std::string, std::vector<Informer<Pod>::Pointer>>;

  // Finds daemons that are new, or back.
  void Discover(const std::stop_token& stop);
  void Work(const std::stop_token& stop);
  absl::Status Check(const FleetNode& daemon);

  const Fleet* fleet_;
  const Informer<Pod>* pods_;
  Binder* binder_;
  const PodQueue* pod_queue_;
  WorkQueue* queue_;
  // Up to a second old.
  std::atomic<std::shared_ptr<const PodsByNode>> pods_by_node_ =
      std::make_shared<const PodsByNode>();
  std::vector<std::jthread> threads_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_LEASE_SYNCER_H_
