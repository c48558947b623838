#include "integrations/kubernetes/objects.h"

#include <algorithm>
#include <format>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/limits.h"
#include "common/units.h"
#include "integrations/kubernetes/kube_api.h"

namespace gpukeeper::extender {
namespace {

constexpr size_t kMaxQuoteBytes = 40;

absl::Status Malformed(std::string_view annotation, const std::string& value,
                       std::string_view should_be) {
  return absl::InvalidArgumentError(std::format("annotation gpukeeper/{} is '{}' but must be {}",
                                                annotation, value.substr(0, kMaxQuoteBytes),
                                                should_be));
}

// 0 if it is malformed.
uint64_t LimitIn(const std::string& text) {
  if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(text), "none")) return UINT64_MAX;
  return ParseSize(text).value_or(0);
}

absl::StatusOr<PodRequest> RequestIn(const Json& annotations) {
  const Json memory = annotations["gpukeeper/memory"];
  const Json gpus = annotations["gpukeeper/gpu-count"];
  const Json placement = annotations["gpukeeper/placement"];
  const Json limit = annotations["gpukeeper/memory-limit"];
  if (!memory.exists() && !gpus.exists() && !placement.exists() && !limit.exists())
    return PodRequest();
  const auto size = ParseJobSize(memory.text());
  if (!size && ParseSize(memory.text()))
    return absl::InvalidArgumentError("annotation gpukeeper/memory: " +
                                      size.error().substr(0, 4 * kMaxQuoteBytes));
  PodRequest request{{size.value_or(0)}, placement.text() == "spread"};
  if (request.demand.size_bytes == 0)
    return Malformed("memory", memory.text(), "a size such as 8Gi");
  request.limit_bytes = limit.exists() ? LimitIn(limit.text()) : request.demand.size_bytes;
  if (request.limit_bytes < request.demand.size_bytes)
    return Malformed("memory-limit", limit.text(), "none, or a size of at least gpukeeper/memory");
  if (gpus.exists() &&
      (!absl::SimpleAtoi(gpus.text(), &request.demand.device_count) ||
       request.demand.device_count < 1 || request.demand.device_count > kLargestBatch))
    return Malformed("gpu-count", gpus.text(), std::format("a number from 1 to {}", kLargestBatch));
  if (placement.exists() && !request.spreads && placement.text() != "pack")
    return Malformed("placement", placement.text(), "pack or spread");
  return request;
}

Json VariableOf(const Json& container, std::string_view name) {
  for (const Json& variable : container["env"].items()) {
    if (variable["name"].text() == name) return variable;
  }
  return container[""];
}

// An agent that cannot load or connect would leave its pod shut out by its own hold.
bool LoadsAgent(const Json& container) {
  const auto is_mounted = [mounts = container["volumeMounts"].items()](const std::string& path) {
    return std::ranges::any_of(
        mounts, [&](const Json& mount) { return path.starts_with(mount["mountPath"].text()); });
  };
  const std::string library = VariableOf(container, "CUDA_INJECTION64_PATH")["value"].text();
  const std::string socket = VariableOf(container, "GPUKEEPER_AGENT_SOCKET")["value"].text();
  return library.ends_with("libgpukeeper_agent.so") && is_mounted(library) &&
         is_mounted(socket.empty() ? "/run/gpukeeper/agent/agent.sock" : socket);
}

bool HasAgent(const Json& spec) {
  std::vector<Json> containers = spec["containers"].items();
  containers.append_range(spec["initContainers"].items());
  return std::ranges::any_of(containers, LoadsAgent) &&
         std::ranges::all_of(containers, [](const Json& container) {
           return LoadsAgent(container) ||
                  !VariableOf(container, "NVIDIA_VISIBLE_DEVICES")["valueFrom"].exists();
         });
}

}  // namespace

Pod Pod::From(const Json& json) {
  const Json metadata = json["metadata"];
  const std::string phase = json["status"]["phase"].text();
  return {.uid = metadata["uid"].text(),
          .name_space = metadata["namespace"].text(),
          .name = metadata["name"].text(),
          .node = json["spec"]["nodeName"].text(),
          .has_ended = phase == "Succeeded" || phase == "Failed",
          .is_deleted = metadata["deletionTimestamp"].exists(),
          .has_agent = HasAgent(json["spec"]),
          .request = RequestIn(metadata["annotations"]),
          .devices = absl::StrSplit(metadata["annotations"][kDevicesAnnotation].text(), ',',
                                    absl::SkipEmpty())};
}

std::string Pod::path() const {
  return std::format("/api/v1/namespaces/{}/pods/{}", KubeApi::Escape(name_space),
                     KubeApi::Escape(name));
}

SharedNode SharedNode::From(const Json& json) {
  SharedNode node{json["metadata"]["name"].text()};
  // The capacity stays while the plugin restarts, when nothing is allocatable.
  for (const char* kind : {"capacity", "allocatable"}) {
    const std::string count = json["status"][kind]["nvidia.com/gpu"].text();
    node.advertises_gpus |= !count.empty() && count != "0";
  }
  return node;
}

}  // namespace gpukeeper::extender
