#include "common/permissions.h"

#include <algorithm>
#include <ranges>

namespace gpukeeper {

Permissions Permissions::Parse(std::string_view text) {
  std::string plain(text);
  for (char& c : plain) {
    // Not by the locale, which is the workload's.
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    if (std::string_view(" \t\r\n").contains(c)) c = ',';
  }
  Permissions permissions;
  bool says_none = false;
  for (const auto part : plain | std::views::split(',')) {
    const std::string_view word(part);
    if (const auto* known = std::ranges::find(kPermissionNames, word);
        known != kPermissionNames.end()) {
      permissions.granted.insert(static_cast<Permission>(known - kPermissionNames.begin()));
    } else if (word == "none") {
      says_none = true;
    } else if (!word.empty()) {
      permissions.unknown.emplace_back(word);
    }
  }
  if (says_none && !permissions.granted.empty()) {
    permissions.granted.clear();
    permissions.unknown.emplace_back("none");
  }
  return permissions;
}

}  // namespace gpukeeper
