#include "integrations/kubernetes/api/node.h"

#include <string>

#include "absl/strings/ascii.h"

namespace gpukeeper::kubernetes {
namespace {

// As nvidia.com/gpu.shared, nvidia.com/mig-1g.10gb, aliyun.com/gpu-mem and tencent.com/vcuda-core.
// Not all under nvidia.com: its network cards are there too.
bool IsNvidiaGpuResource(const std::string& resource) {
  const std::string name = absl::AsciiStrToLower(resource);
  const std::string domain = name.substr(0, name.find('/'));
  if (domain.ends_with("amd.com") || domain.ends_with("intel.com") || domain == "gpukeeper")
    return false;
  return name.contains("gpu") || name.contains("vcuda") || name.starts_with("nvidia.com/mig-");
}

}  // namespace

Node Node::From(const Json& json) {
  const Json metadata = json["metadata"];
  Node node{.name = metadata["name"].text(),
            .uid = metadata["uid"].text(),
            .kubelet_version = json["status"]["nodeInfo"]["kubeletVersion"].text(),
            .overcommit = metadata["labels"][kOvercommitLabel].text()};
  // The capacity stays while the plugin restarts, when nothing is allocatable.
  for (const char* kind : {"capacity", "allocatable"}) {
    const Json resources = json["status"][kind];
    for (const std::string& resource : resources.keys()) {
      if (IsNvidiaGpuResource(resource) && resources[resource].text() != "0")
        node.plugin_resource = resource;
    }
  }
  return node;
}

ResourceSlice ResourceSlice::From(const Json& json) {
  return {.name = json["metadata"]["name"].text(),
          .uid = json["metadata"]["uid"].text(),
          .node = json["spec"]["nodeName"].text(),
          .driver = json["spec"]["driver"].text(),
          .generation = json["metadata"]["generation"].integer().value_or(0)};
}

}  // namespace gpukeeper::kubernetes
