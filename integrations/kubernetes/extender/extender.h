#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_EXTENDER_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_EXTENDER_H_

#include <string>

#include "integrations/kubernetes/extender/lease_syncer.h"
#include "integrations/kubernetes/extender/pod_requeuer.h"

namespace gpukeeper::kubernetes {

// kube-scheduler's three extender calls, from JSON to JSON, with all that runs behind them.
// Thread-safe.
class Extender {
 public:
  // `cdi_kind` is --cdi_kind.
  Extender(const Fleet& fleet, const KubeApi& api, const std::string& cdi_kind);

  bool ready() const {
    return pods_.ready() && nodes_.ready() && slices_.ready() && beta_slices_.ready();
  }

  // These fail only for a request that is malformed. Other trouble is in the answer.
  absl::StatusOr<std::string> Filter(const Json& request);
  absl::StatusOr<std::string> Prioritize(const Json& request);
  absl::StatusOr<std::string> Bind(const Json& request);

 private:
  WorkQueue queue_;
  Informer<Pod> pods_;
  Informer<Node> nodes_;
  Informer<ResourceSlice> slices_;
  Informer<ResourceSlice> beta_slices_;
  Scorer scorer_;
  PodQueue pod_queue_;
  Binder binder_;
  LeaseSyncer lease_syncer_;
  PodRequeuer pod_requeuer_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_EXTENDER_H_
