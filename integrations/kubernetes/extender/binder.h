#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_BINDER_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_BINDER_H_

#include <chrono>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "integrations/kubernetes/extender/scorer.h"

namespace gpukeeper::kubernetes {

// Binds pods, each with its leases. Thread-safe.
class Binder {
 public:
  // `cdi_kind` is --cdi_kind.
  Binder(const KubeApi& api, const Scorer& scorer, const Informer<Pod>& pods,
         const std::string& cdi_kind)
      : api_(&api),
        scorer_(&scorer),
        pods_(&pods),
        device_prefix_(cdi_kind.empty() ? "" : cdi_kind + "=") {}

  // Of `named`, only the UID, the namespace and the name count.
  absl::Status Bind(const Pod& named, const std::string& node);

  // Calls `release` if the pod surely does not run on the node, and no bind of it is under way or
  // begins meanwhile. The informer lags, so the API server has the last word.
  absl::Status IfAbsent(const std::string& pod_uid, const std::string& node,
                        const std::function<absl::Status()>& release);

  // Forgets binds that the informer has caught up with.
  void Tidy();

 private:
  struct Recent {
    Pod pod;
    std::chrono::steady_clock::time_point time;
  };

  // Runs `work` unless other work on that pod is under way.
  absl::Status Alone(const std::string& pod_uid, const std::function<absl::Status()>& work);
  absl::Status BindWithLeases(const Pod& pod, const std::string& node) const;
  absl::Status PostBinding(const Pod& pod, const std::string& node,
                           const std::string& devices) const;
  // NOT_FOUND also if its name is another pod's by now.
  absl::StatusOr<Pod> Fetch(const Pod& named) const;

  const KubeApi* api_;
  const Scorer* scorer_;
  const Informer<Pod>* pods_;
  std::string device_prefix_;
  std::mutex mutex_;
  // Both by UID.
  std::set<std::string> busy_;
  std::map<std::string, Recent> recent_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_BINDER_H_
