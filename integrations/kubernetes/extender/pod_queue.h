#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_POD_QUEUE_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_POD_QUEUE_H_

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "integrations/kubernetes/extender/scorer.h"
#include "integrations/kubernetes/extender/work_queue.h"

namespace gpukeeper::kubernetes {

// Gives the first pending pods each a place in one daemon's queue, which keeps later pods from
// taking the memory that they wait for. The others come first in their turn, so none is passed for
// good. Thread-safe, but only one thread may call Update.
class PodQueue {
 public:
  using Names = std::vector<std::string>;
  // A pod that fitted on none of the nodes that the scheduler offered for it.
  struct Refused {
    Informer<Pod>::Pointer pod;
    // Sorted.
    std::shared_ptr<const Names> offered;
  };

  // `syncs` gets the nodes on which a pod has given up its place, to have its leases deleted.
  PodQueue(const Scorer& scorer, WorkQueue& syncs) : scorer_(&scorer), syncs_(&syncs) {}

  // A pod that is left out loses its place. Returns the UIDs of those that lost it because the
  // scheduler did not bind them after their grant, and may no longer offer that node.
  std::set<std::string> Update(std::vector<Refused> pods, const std::stop_token& stop);

  bool HasPlace(const std::string& pod_uid, const std::string& node) const;
  // Where its leases have been granted. Otherwise empty.
  std::string GrantedNode(const std::string& pod_uid) const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Place {
    std::string node;
    // As it was when its leases were queued.
    Informer<Pod>::Pointer pod;
    std::optional<Clock::time_point> grant_time;
  };
  using Places = std::map<std::string, Place>;

  // Returns the places that still stand, with their grants.
  Places Review(const std::vector<Refused>& pods, std::set<std::string>& unbound) const;
  // Null unless the pod would fit there once enough is free.
  Fleet::NodePtr UsableDaemon(const Pod& pod, const std::string& node) const;
  // Of the nodes that no earlier pod waits on, the one with the most available. Null if there is
  // none.
  Fleet::NodePtr ChooseDaemon(const Refused& refused, const std::set<std::string>& taken) const;
  void Replace(Places places);

  const Scorer* scorer_;
  WorkQueue* syncs_;
  // Guards places_ from the readers. The thread that updates it reads it without.
  mutable std::mutex mutex_;
  // By pod UID.
  Places places_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_POD_QUEUE_H_
