#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_API_NODE_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_API_NODE_H_

#include <string>

#include "integrations/kubernetes/api/json.h"

namespace gpukeeper::kubernetes {

// The name of NVIDIA's DRA driver for whole GPUs.
inline constexpr const char* kNvidiaDraDriver = "gpu.nvidia.com";
inline constexpr const char* kSlicesPath = "/apis/resource.k8s.io/v1/resourceslices";
// Of Kubernetes 1.32 and 1.33.
inline constexpr const char* kBetaSlicesPath = "/apis/resource.k8s.io/v1beta1/resourceslices";
inline constexpr const char* kOvercommitLabel = "gpukeeper/overcommit";

struct Node {
  static Node From(const Json& json);
  const std::string& key() const { return name; }

  std::string name;
  std::string uid;
  // As "v1.35.2". The control plane is at least as new.
  std::string kubelet_version;
  // An extended resource under which a device plugin hands out its NVIDIA GPUs. Empty if none does.
  std::string plugin_resource;
  // The value of kOvercommitLabel.
  std::string overcommit;
};

struct ResourceSlice {
  static ResourceSlice From(const Json& json);
  std::string key() const { return node + "/" + name; }

  std::string name;
  std::string uid;
  std::string node;
  std::string driver;
  // It rises with each change of the spec.
  int64_t generation = 0;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_API_NODE_H_
