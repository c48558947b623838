#ifndef GPUKEEPER_SERVER_DAEMON_API_ACCESS_AUTHORIZER_H_
#define GPUKEEPER_SERVER_DAEMON_API_ACCESS_AUTHORIZER_H_

#include <optional>
#include <string>

#include "server/daemon/api/access/access_files.h"
#include "server/daemon/jobs/user_directory.h"
#include "server/daemon/observe/event_log.h"

namespace gpukeeper {

// Who is calling.
struct Principal {
  std::optional<Role> role;
  // The name in its certificate that has the role, or else the first. On user.sock, the user.
  std::string identity;
  // Of the leases that it makes.
  Owner owner;

  Caller AsCaller(std::string_view address, std::string_view user_agent) const;
};

// Decides the roles of the callers on one address. Thread-safe.
class Authorizer {
 public:
  // Its file mode guards it.
  static Authorizer Socket(Owner daemons_user);
  static Authorizer Users(const UserDirectory& users, const std::string& admin_address);
  static Authorizer Plaintext(const std::string& admin_address);
  static Authorizer Tls(AccessFiles& files);

  // Null without TLS.
  AccessFiles* files() const { return files_; }
  bool knows_users() const { return users_ != nullptr; }

  // `user_id` is for a caller on user.sock.
  Principal Identify(const CertificateNames& names, std::optional<uid_t> user_id = {}) const;
  // Fails with kRoleRequired.
  Result<> Authorize(const Principal& principal, std::string_view what, Role required) const;

 private:
  Authorizer(std::optional<Role> role, std::string cure, AccessFiles* files)
      : role_(role), cure_(std::move(cure)), files_(files) {}

  std::optional<Role> role_;
  std::string cure_;
  AccessFiles* files_;
  const UserDirectory* users_ = nullptr;
  Owner owner_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_ACCESS_AUTHORIZER_H_
