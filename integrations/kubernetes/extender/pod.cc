#include "integrations/kubernetes/extender/pod.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/limits.h"
#include "common/permissions.h"
#include "common/text.h"
#include "integrations/kubernetes/api/kube_api.h"
#include "integrations/kubernetes/api/quantity.h"
#include "integrations/kubernetes/api/spelling.h"

namespace gpukeeper::kubernetes {
namespace {

constexpr size_t kMaxQuoteBytes = 40;
constexpr const char* kVisibleDevices = "NVIDIA_VISIBLE_DEVICES";
constexpr std::array<std::string_view, 4> kRequestAnnotations = {
    "gpukeeper/memory", "gpukeeper/memory-limit", "gpukeeper/gpu-count", "gpukeeper/placement"};

absl::Status Malformed(std::string_view annotation, const std::string& value,
                       std::string_view should_be) {
  return absl::InvalidArgumentError(std::format("annotation gpukeeper/{} is '{}' but must be {}",
                                                annotation, value.substr(0, kMaxQuoteBytes),
                                                should_be));
}

absl::StatusOr<PodRequest> RequestIn(const Json& annotations) {
  if (std::ranges::none_of(kRequestAnnotations, [&](std::string_view key) {
        return annotations[std::string(key)].exists();
      }))
    return PodRequest();
  const Json memory = annotations["gpukeeper/memory"];
  const Json gpus = annotations["gpukeeper/gpu-count"];
  const Json placement = annotations["gpukeeper/placement"];
  const Json limit = annotations["gpukeeper/memory-limit"];
  const auto size = ParseJobQuantity(memory.text());
  if (!size && !memory.text().empty())
    return absl::InvalidArgumentError("annotation gpukeeper/memory: " +
                                      size.error().substr(0, 4 * kMaxQuoteBytes));
  const std::string way = absl::AsciiStrToLower(Trimmed(placement.text()));
  PodRequest request{{size.value_or(0)}, way == "spread"};
  if (request.demand.size_bytes == 0)
    return Malformed("memory", memory.text(), "a size such as 8Gi");
  request.limit_bytes =
      limit.exists() ? ParseLimit(limit.text()).value_or(0) : request.demand.size_bytes;
  if (request.limit_bytes < request.demand.size_bytes)
    return Malformed("memory-limit", limit.text(), "none, or a size of at least gpukeeper/memory");
  if (gpus.exists() &&
      (!absl::SimpleAtoi(gpus.text(), &request.demand.device_count) ||
       request.demand.device_count < 1 || request.demand.device_count > kLargestBatch))
    return Malformed("gpu-count", gpus.text(), std::format("a number from 1 to {}", kLargestBatch));
  if (placement.exists() && !request.spreads && way != "pack")
    return Malformed("placement", placement.text(), "pack or spread");
  return request;
}

absl::Status CheckSpelling(const Json& metadata) {
  for (const std::string& key : metadata["annotations"].keys()) {
    if (LooksLikeOurs(key) && !std::ranges::contains(kRequestAnnotations, key) &&
        key != kDevicesAnnotation && key != kRoomSeenAnnotation)
      return absl::InvalidArgumentError(std::format("annotation {} is unknown; there are {}", key,
                                                    absl::StrJoin(kRequestAnnotations, ", ")));
  }
  for (const std::string& key : metadata["labels"].keys()) {
    if (std::ranges::contains(kRequestAnnotations, key) && !metadata["annotations"][key].exists())
      return absl::InvalidArgumentError(
          std::format("{} is a label but must be an annotation", key));
  }
  return absl::OkStatus();
}

// The last of that name counts.
Json VariableOf(const Json& container, std::string_view name) {
  Json found = container[""];
  for (const Json& variable : container["env"].items()) {
    if (variable["name"].text() == name) found = variable;
  }
  return found;
}

bool TakesLeasedGpus(const Json& container) {
  return VariableOf(container, kVisibleDevices)["valueFrom"]["fieldRef"]["fieldPath"].text() ==
         std::format("metadata.annotations['{}']", kDevicesAnnotation);
}

// As far as names tell. Injected sidecars lack the variable too, and must not stop a pod.
bool HasCudaImage(const Json& container, const std::vector<Json>& containers) {
  const std::string image = container["image"].text();
  return image.contains("cuda") || image.starts_with("nvcr.io/") ||
         std::ranges::any_of(containers, [&](const Json& other) {
           return TakesLeasedGpus(other) && other["image"].text() == image;
         });
}

absl::Status CheckVisibleDevices(const std::vector<Json>& containers, bool asks) {
  const bool takes_gpus = std::ranges::any_of(containers, TakesLeasedGpus);
  if (!asks && !takes_gpus) return absl::OkStatus();
  if (!asks)
    return absl::InvalidArgumentError(std::format(
        "the pod uses {} but lacks the annotation gpukeeper/memory, so it would get no GPU",
        kDevicesAnnotation));
  const std::string cure =
      std::format("take it from the fieldRef metadata.annotations['{}']", kDevicesAnnotation);
  for (const Json& container : containers) {
    const Json variable = VariableOf(container, kVisibleDevices);
    const std::string value = variable["value"].text();
    if (!TakesLeasedGpus(container) &&
        (variable["valueFrom"].exists() || (!value.empty() && value != "void" && value != "none")))
      return absl::InvalidArgumentError(
          std::format("container {} sets {} itself, and would get GPUs where it has no lease; {}",
                      container["name"].text(), kVisibleDevices, cure));
  }
  if (!takes_gpus)
    return absl::InvalidArgumentError(
        std::format("no container has {}; {}", kVisibleDevices, cure));
  const auto unset = std::ranges::find_if(containers, [&](const Json& container) {
    return !VariableOf(container, kVisibleDevices).exists() && HasCudaImage(container, containers);
  });
  if (unset == containers.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(std::format(
      "container {} lacks {}, and its image may ask for every GPU; set it to void, or {}",
      (*unset)["name"].text(), kVisibleDevices, cure));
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

bool AllowsSuspend(const Json& container) {
  return Permissions::Parse(VariableOf(container, "GPUKEEPER_ALLOW")["value"].text())
      .granted.contains(Permission::kSuspend);
}

// Whether it holds for some container, and for each that is given GPUs.
bool HoldsForGpuContainers(const std::vector<Json>& containers, bool (*holds)(const Json&)) {
  return std::ranges::any_of(containers, holds) &&
         std::ranges::all_of(containers, [&](const Json& container) {
           return holds(container) || !VariableOf(container, kVisibleDevices)["valueFrom"].exists();
         });
}

// A pod's reaches two thousand million. Beyond 500, each factor of ten adds 70.
int32_t LeasePriorityFor(int64_t pod_priority) {
  constexpr double kExactUpTo = 500;
  const double size = std::abs(static_cast<double>(pod_priority));
  const double scaled =
      size <= kExactUpTo ? size : kExactUpTo + std::ceil(70 * std::log10(size / kExactUpTo));
  return static_cast<int32_t>(std::copysign(std::min<double>(scaled, kMaxPriority), pod_priority));
}

}  // namespace

Pod Pod::From(const Json& json) {
  const Json metadata = json["metadata"];
  const std::string phase = json["status"]["phase"].text();
  std::vector<Json> containers = json["spec"]["containers"].items();
  containers.append_range(json["spec"]["initContainers"].items());
  Pod pod{.uid = metadata["uid"].text(),
          .name_space = metadata["namespace"].text(),
          .name = metadata["name"].text(),
          .create_time = metadata["creationTimestamp"].text(),
          .node = json["spec"]["nodeName"].text(),
          .has_ended = phase == "Succeeded" || phase == "Failed",
          .is_deleted = metadata["deletionTimestamp"].exists(),
          .has_agent = HoldsForGpuContainers(containers, LoadsAgent),
          .request = RequestIn(metadata["annotations"])};
  for (const std::string_view device :
       absl::StrSplit(metadata["annotations"][kDevicesAnnotation].text(), ',', absl::SkipEmpty()))
    pod.devices.emplace_back(device.substr(device.find('=') + 1));
  if (pod.request.ok()) {
    pod.request->demand.priority = LeasePriorityFor(json["spec"]["priority"].integer().value_or(0));
    pod.request->demand.holder_allows_suspend =
        pod.has_agent && HoldsForGpuContainers(containers, AllowsSuspend);
  }
  // One that runs already keeps its leases, whatever is wrong with it.
  if (pod.node.empty()) {
    absl::Status sound = CheckSpelling(metadata);
    sound.Update(pod.request.status());
    sound.Update(CheckVisibleDevices(containers, pod.asks()));
    if (!sound.ok()) pod.request = sound;
  }
  return pod;
}

std::string Pod::path() const {
  return std::format("/api/v1/namespaces/{}/pods/{}", KubeApi::Escape(name_space),
                     KubeApi::Escape(name));
}

}  // namespace gpukeeper::kubernetes
