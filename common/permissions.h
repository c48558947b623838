#ifndef GPUKEEPER_COMMON_PERMISSIONS_H_
#define GPUKEEPER_COMMON_PERMISSIONS_H_

#include <array>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace gpukeeper {

// What a workload may let the daemon do to it, through $GPUKEEPER_ALLOW.
enum class Permission { kSynchronize, kLimits, kReclaim, kSuspend };

// By Permission.
inline constexpr std::array<std::string_view, 4> kPermissionNames = {"synchronize", "limits",
                                                                     "reclaim", "suspend"};

struct Permissions {
  // Reads names with commas or spaces between them, in any case. "none" grants nothing, and
  // beside a permission it counts as unknown.
  static Permissions Parse(std::string_view text);

  std::set<Permission> granted;
  // Words that name none. They grant nothing.
  std::vector<std::string> unknown;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_COMMON_PERMISSIONS_H_
