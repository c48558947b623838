#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_CDI_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_CDI_H_

#include <string>
#include <vector>

#include "integrations/kubernetes/dra/files.pb.h"

namespace gpukeeper::kubernetes {

// main.cc explains these, as flags. The folders are as the host names them.
struct CdiOptions {
  std::string agent_dir;
  std::string agent_socket_dir;
  std::string nvidia_device;
};

// As in "nvidia.com/gpu=GPU-…".
std::string NvidiaDeviceOf(const std::string& uuid, const CdiOptions& options);

// It has a device for each share, which gives a container the agent, its socket and the token.
CdiSpec CdiSpecOf(const ClaimRecord& claim, const CdiOptions& options);

// What the container runtime is to apply for a share: NVIDIA's device, and then ours.
std::vector<std::string> CdiDevicesOf(const ClaimRecord& claim, int share,
                                      const CdiOptions& options);

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_CDI_H_
