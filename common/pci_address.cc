#include "common/pci_address.h"

#include <charconv>
#include <cstdint>
#include <format>
#include <vector>

namespace gpukeeper {

std::optional<std::string> CanonicalPciAddress(std::string_view text) {
  std::vector<uint32_t> fields;
  std::string separators;
  for (const char* next = text.begin();; ++next) {
    const auto [end, error] = std::from_chars(next, text.end(), fields.emplace_back(), 16);
    if (error != std::errc()) return std::nullopt;
    if (end == text.end()) break;
    separators += *end;
    next = end;
  }
  if (separators == ":.") {
    fields.insert(fields.begin(), 0);
  } else if (separators != "::.") {
    return std::nullopt;
  }
  return std::format("{:08X}:{:02X}:{:02X}.{:X}", fields[0], fields[1], fields[2], fields[3]);
}

}  // namespace gpukeeper
