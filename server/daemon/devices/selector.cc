#include "server/daemon/devices/selector.h"

#include <charconv>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace gpukeeper {
namespace {

std::optional<uint32_t> ParseNumber(std::string_view text, int base) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

// [domain:]bus:device.function, in hexadecimal.
std::optional<std::string> PciKey(std::string_view text) {
  const size_t dot = text.find('.');
  if (dot == std::string_view::npos) return std::nullopt;
  std::vector<std::string_view> fields = absl::StrSplit(text.substr(0, dot), ':');
  if (fields.size() == 2) fields.insert(fields.begin(), "0");
  if (fields.size() != 3) return std::nullopt;
  fields.push_back(text.substr(dot + 1));
  std::string key;
  for (const std::string_view field : fields) {
    const std::optional<uint32_t> number = ParseNumber(field, 16);
    if (!number) return std::nullopt;
    key += std::format(":{}", *number);
  }
  return key;
}

}  // namespace

Result<DeviceSelector> DeviceSelector::Parse(std::string_view text) {
  if (const auto index = ParseNumber(text, 10)) return DeviceSelector(std::to_string(*index));
  if (absl::StartsWithIgnoreCase(text, "GPU-")) return DeviceSelector(absl::AsciiStrToLower(text));
  if (auto key = PciKey(text)) return DeviceSelector(*std::move(key));
  return Fail(
      Reason::kInvalidArgument,
      "{} does not name a GPU. Give its index (0), UUID (GPU-...) or PCI address (0000:3b:00.0).",
      Quoted(text));
}

bool DeviceSelector::Matches(unsigned index, const std::optional<nvml::Identity>& identity) const {
  if (key_ == std::to_string(index)) return true;
  return identity &&
         (absl::EqualsIgnoreCase(key_, identity->uuid) || key_ == PciKey(identity->pci_address));
}

}  // namespace gpukeeper
