#include "integrations/kubernetes/dra/slice_devices.h"

#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/json/json_string.h"
#include "integrations/kubernetes/dra/names.h"

namespace gpukeeper::kubernetes {
namespace {

std::string AttributesOf(const v1::Device& device, bool is_overcommitted) {
  constexpr size_t kMaxValueBytes = 64;
  std::vector<std::string> entries;
  const auto add = [&](const char* name, const char* type, const auto& json) {
    entries.push_back(std::format(R"("{}": {{"{}": {}}})", name, type, json));
  };
  const auto add_text = [&](const char* name, const std::string& text) {
    if (!text.empty()) add(name, "string", JsonString(text.substr(0, kMaxValueBytes)));
  };
  add_text("uuid", device.uuid());
  add_text("model", device.model());
  add_text("pciAddress", device.pci_address());
  add("mig", "bool", device.has_mig_instance());
  add("overcommitted", "bool", is_overcommitted);
  const v1::Hardware& hardware = device.hardware();
  if (device.has_index()) add("index", "int", device.index());
  if (hardware.has_numa_node()) add("numaNode", "int", hardware.numa_node());
  if (hardware.has_nvlink_count()) add("nvlinks", "int", hardware.nvlink_count());
  if (!hardware.compute_capability().empty())
    add("computeCapability", "version", JsonString(hardware.compute_capability() + ".0"));
  return absl::StrJoin(entries, ", ");
}

}  // namespace

bool IsOffered(const v1::Device& device) {
  return device.health().schedulable() && device.memory().has_available_bytes() &&
         !device.uuid().empty();
}

bool CanBeShared(const v1::Device& device) {
  return !device.has_mig_instance() && device.compute_mode() != v1::Device::EXCLUSIVE_PROCESS;
}

std::string SliceDeviceOf(const v1::Device& device, uint64_t capacity_bytes, double overcommit) {
  const bool is_shared = CanBeShared(device);
  const double factor = is_shared ? overcommit : 1;
  const uint64_t mib = capacity_bytes >> 20;
  // The driver allocates in steps of 2 MiB. A claim that names no size gets all.
  const std::string policy = std::format(
      R"(, "requestPolicy": {{"default": "{0}Mi", "validRange": {{"min": "2Mi", "step": "2Mi", "max": "{0}Mi"}}}})",
      mib);
  return std::format(
      R"({{"name": {}, "attributes": {{{}}}, "allowMultipleAllocations": {}, "capacity": {{"memory": {{"value": "{}Mi"{}}}}}}})",
      JsonString(DeviceNameOf(device.uuid())), AttributesOf(device, factor > 1), is_shared,
      static_cast<uint64_t>(static_cast<double>(mib) * factor), is_shared ? policy : "");
}

std::vector<std::string> PlaceholdersFor(const std::string& kubelet_version) {
  constexpr int kFirstMendedMinor = 35;
  constexpr int kMaxDevicesOfClaim = 32;
  const std::vector<std::string> parts = absl::StrSplit(kubelet_version, '.');
  if (int minor = 0;
      parts.size() > 1 && absl::SimpleAtoi(parts[1], &minor) && minor >= kFirstMendedMinor)
    return {};
  std::vector<std::string> placeholders;
  placeholders.reserve(kMaxDevicesOfClaim);
  for (int number = 0; number < kMaxDevicesOfClaim; ++number)
    placeholders.push_back(std::format(
        R"({{"name": "{}{}", "allowMultipleAllocations": true, "capacity": {{"memory": {{"value": "1Pi"}}}}}})",
        kPlaceholderPrefix, number));
  return placeholders;
}

}  // namespace gpukeeper::kubernetes
