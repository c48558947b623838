#ifndef GPUKEEPER_SERVER_DAEMON_API_ACCESS_POLICY_H_
#define GPUKEEPER_SERVER_DAEMON_API_ACCESS_POLICY_H_

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/net/certificate_names.h"
#include "core/base/error.h"

namespace gpukeeper {

// Each role may do all that the ones before it may.
enum class Role { kViewer, kUser, kScheduler, kAdmin };

inline constexpr auto kRoleNames =
    std::to_array<std::string_view>({"viewer", "user", "scheduler", "admin"});

inline std::string_view NameOf(Role role) { return kRoleNames.at(std::to_underlying(role)); }

// Which names have which role. docs/security.md gives the format.
class Policy {
 public:
  struct Grant {
    Role role;
    std::string name;
  };

  static Result<Policy> Parse(std::string_view text);

  // Each name has the role of the closest rule that matches it. This is the highest of those,
  // unless one of them is `none`.
  std::optional<Grant> Find(const CertificateNames& names) const;

 private:
  struct Rule {
    // Absent for `none`.
    std::optional<Role> role;
    std::string pattern;
  };

  static Result<Rule> ParseRule(const std::vector<std::string_view>& words);
  // Null if none matches.
  const Rule* ClosestRule(std::string_view name, bool is_uri) const;

  std::vector<Rule> rules_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_ACCESS_POLICY_H_
