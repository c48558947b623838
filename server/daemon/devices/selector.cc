#include "server/daemon/devices/selector.h"

#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/pci_address.h"

namespace gpukeeper {

Result<DeviceSelector> DeviceSelector::Parse(std::string_view text) {
  uint32_t index = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), index);
  if (error == std::errc() && end == text.end()) return DeviceSelector(std::to_string(index));
  if (absl::StartsWithIgnoreCase(text, "GPU-")) return DeviceSelector(absl::AsciiStrToLower(text));
  if (auto key = CanonicalPciAddress(text)) return DeviceSelector(*std::move(key));
  return Fail(
      Reason::kInvalidArgument,
      "{} does not name a GPU. Give its index (0), UUID (GPU-...) or PCI address (0000:3b:00.0).",
      Quoted(text));
}

bool DeviceSelector::Matches(unsigned index, const std::optional<nvml::Identity>& identity) const {
  if (key_ == std::to_string(index)) return true;
  return identity && (absl::EqualsIgnoreCase(key_, identity->uuid) ||
                      key_ == CanonicalPciAddress(identity->pci_address));
}

}  // namespace gpukeeper
