#include "common/permissions.h"

#include <algorithm>
#include <cctype>
#include <ranges>

namespace gpukeeper {

Permissions Permissions::Parse(std::string_view text) {
  std::string plain;
  for (const unsigned char c : text)
    plain +=
        std::isspace(c) != 0 ? ',' : static_cast<char>(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
  Permissions permissions;
  for (const auto part : plain | std::views::split(',')) {
    const std::string_view word(part);
    if (const auto* known = std::ranges::find(kPermissionNames, word);
        known != kPermissionNames.end()) {
      permissions.granted.insert(static_cast<Permission>(known - kPermissionNames.begin()));
    } else if (!word.empty()) {
      permissions.unknown.emplace_back(word);
    }
  }
  return permissions;
}

}  // namespace gpukeeper
