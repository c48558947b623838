#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_QUOTAS_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_QUOTAS_H_

#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "server/daemon/jobs/user_directory.h"

namespace gpukeeper {

// An owner, and the memory that counts toward its quotas.
struct OwnerUse {
  UnixUser who;
  uint64_t bytes = 0;
};

// By Owner::Key.
using OwnerUses = std::map<std::string, OwnerUse>;

// The most memory and the highest priority of users, groups and certificates.
// docs/shared-machine.md gives the format.
class Quotas {
 public:
  struct Limit {
    // Whose memory it covers, as in "user ann" or "group students".
    std::string scope;
    uint64_t bytes = 0;
  };

  static Result<Quotas> Parse(std::string_view text);

  // Whom it has a line for, as in "user ann".
  auto scopes() const { return rules_ | std::views::keys; }
  bool empty() const { return rules_.empty(); }
  // Its own comes first, and then its groups'. Without `by_user`, only a line that names the
  // owner's certificate applies.
  std::vector<Limit> LimitsOf(const UnixUser& who, bool by_user) const;
  // By scope.
  std::map<std::string, uint64_t> UseOfScopes(const OwnerUses& uses) const;

  // These fail with kQuotaExceeded.
  Result<> CheckPriority(const UnixUser& who, bool by_user, int32_t priority) const;
  static Result<> CheckFits(const Limit& limit, uint64_t used_bytes, uint64_t more_bytes);
  Result<> CheckMemory(const UnixUser& who, bool by_user, const OwnerUses& uses,
                       uint64_t more_bytes) const;

 private:
  struct Rule {
    std::optional<uint64_t> memory_bytes;
    std::optional<int32_t> priority;
  };

  Result<> AddLine(std::string_view line);
  // Empty if there is none.
  Rule Find(const std::string& scope) const;
  Rule OwnRule(const Owner& owner) const;
  Rule DefaultRule(const Owner& owner, bool by_user) const;

  // By scope.
  std::map<std::string, Rule> rules_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_QUOTAS_H_
