#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_SLICE_PUBLISHER_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_SLICE_PUBLISHER_H_

#include <chrono>
#include <map>
#include <string>

#include "integrations/kubernetes/api/informer.h"
#include "integrations/kubernetes/api/node.h"
#include "integrations/kubernetes/dra/capacity.h"
#include "integrations/kubernetes/dra/claim_store.h"
#include "integrations/kubernetes/dra/nvidia_specs.h"
#include "integrations/kubernetes/dra/warnings.h"

namespace gpukeeper::kubernetes {

// Keeps the node's ResourceSlice equal to what its GPUs can give, also after the kubelet has
// removed it. For one thread.
class SlicePublisher {
 public:
  SlicePublisher(const KubeApi& api, const ClaimStore& claims, NvidiaSpecs specs,
                 Warnings& warnings, std::string node);

  // Call it every second, with what the daemon has just said.
  void Update(const absl::StatusOr<DaemonState>& state);

 private:
  using Clock = std::chrono::steady_clock;
  struct Capacity {
    uint64_t published_bytes = 0;
    uint64_t last_read_bytes = 0;
  };

  // The slice's devices, in JSON and without brackets.
  std::string ListDevices(const Node& node, const DaemonState& state);
  // Whether another allocator hands the same GPUs out.
  bool HasRival(const Node& node) const;
  double OvercommitOf(const Node& node) const;
  bool IsIntact() const;
  absl::Status Write(const Node& node, const std::string& devices);

  const KubeApi* api_;
  const ClaimStore* claims_;
  NvidiaSpecs specs_;
  Warnings* warnings_;
  std::string node_;
  Informer<Node> nodes_;
  // All drivers' on this node.
  Informer<ResourceSlice> slices_;
  // By UUID.
  std::map<std::string, Capacity> capacities_;
  Clock::time_point daemon_seen_ = Clock::now();
  // What the API server last took, and its answer.
  std::string written_devices_;
  ResourceSlice written_;
  Clock::time_point write_time_;
  // Whether the API server has dropped the fields for sharing from it.
  bool lacks_sharing_ = false;
  Clock::time_point next_write_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_SLICE_PUBLISHER_H_
