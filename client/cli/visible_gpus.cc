#include "client/cli/visible_gpus.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <format>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/gpu_choice.h"

namespace gpukeeper::cli {
namespace {

// With the numbers that they have for the confined process.
std::vector<v1::Device> Confine(std::span<const v1::Device> devices,
                                const std::vector<std::string>& reachable) {
  std::vector<v1::Device> confined;
  for (const v1::Device& device : devices) {
    const std::string& gpu =
        device.has_mig_instance() ? device.mig_instance().parent() : device.name();
    const auto found = std::ranges::find_if(
        reachable, [&](const std::string& uuid) { return gpu == "devices/" + uuid; });
    if (found == reachable.end()) continue;
    confined.push_back(device);
    if (device.has_index()) confined.back().set_index(found - reachable.begin());
  }
  // A daemon that has none of them serves another machine, or a simulated one.
  if (confined.empty()) confined.assign(devices.begin(), devices.end());
  return confined;
}

absl::Status OutOfReach(const v1::Device& wanted, std::span<const v1::Device> devices,
                        const std::vector<v1::Device>& confined) {
  std::vector<std::string> labels;
  for (const v1::Device& device : devices) {
    if (std::ranges::contains(confined, device.name(), &v1::Device::name))
      labels.push_back(LabelOf(device));
  }
  return absl::InvalidArgumentError(
      std::format("The node's GPU {} is out of this job's reach. Leave --gpu out, or give {}.",
                  LabelOf(wanted), absl::StrJoin(labels, " or ")));
}

}  // namespace

std::vector<std::string> ReadReachableGpus() {
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  if (nvml == nullptr) return {};
  const auto succeeds = [nvml]<typename... Arguments>(const char* name, Arguments... arguments) {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(nvml, name));
    return function != nullptr && function(arguments...) == 0;
  };
  if (!succeeds("nvmlInit_v2")) return {};
  std::vector<std::string> uuids;
  unsigned count = 0;
  succeeds("nvmlDeviceGetCount_v2", &count);
  for (unsigned index = 0; index < count; ++index) {
    void* device = nullptr;
    std::array<char, 96> uuid{};
    // One that has failed keeps its number.
    if (succeeds("nvmlDeviceGetHandleByIndex_v2", index, &device))
      succeeds("nvmlDeviceGetUUID", device, uuid.data(), static_cast<unsigned>(uuid.size()));
    uuids.emplace_back(uuid.data());
  }
  succeeds("nvmlShutdown");
  return uuids;
}

absl::StatusOr<std::vector<std::string>> ChooseVisibleGpus(
    std::span<const v1::Device> devices, const std::vector<std::string>& reachable,
    const std::vector<std::string>& named, const char* cuda_visible_devices) {
  const std::vector<v1::Device> confined = Confine(devices, reachable);
  std::vector<std::string> names;
  for (const std::string& text : named) {
    ABSL_ASSIGN_OR_RETURN(const v1::Device device, ChooseGpu(text, devices));
    // The daemon has the better words for one that has failed.
    if (!std::ranges::contains(confined, device.name(), &v1::Device::name) && !device.has_error())
      return OutOfReach(device, devices, confined);
    names.push_back(device.name());
  }
  if (!names.empty()) return names;
  if (cuda_visible_devices == nullptr) {
    if (confined.size() == devices.size()) return names;
    for (const v1::Device& device : confined) names.push_back(device.name());
    return names;
  }
  for (const std::string_view text :
       absl::StrSplit(cuda_visible_devices, ',', absl::SkipWhitespace())) {
    const absl::StatusOr<v1::Device> device = ChooseGpu(text, confined);
    if (!device.ok())
      return absl::Status(device.status().code(),
                          std::format("CUDA_VISIBLE_DEVICES: {}", device.status().message()));
    names.push_back(device->name());
  }
  if (!names.empty()) return names;
  return absl::InvalidArgumentError("CUDA_VISIBLE_DEVICES is empty. Unset it, or give --gpu.");
}

}  // namespace gpukeeper::cli
