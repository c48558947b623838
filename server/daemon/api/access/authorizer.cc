#include "server/daemon/api/access/authorizer.h"

#include "absl/strings/ascii.h"

namespace gpukeeper {
namespace {

constexpr size_t kMaxCallerTextBytes = 256;

}  // namespace

Caller Principal::AsCaller(std::string_view address, std::string_view user_agent) const {
  return {role ? std::string(NameOf(*role)) : "", Printable(address, kMaxCallerTextBytes),
          Printable(user_agent, kMaxCallerTextBytes), identity};
}

Authorizer Authorizer::Socket(Owner daemons_user) {
  Authorizer authorizer(Role::kAdmin, "", nullptr);
  authorizer.owner_ = std::move(daemons_user);
  return authorizer;
}

Authorizer Authorizer::Users(const UserDirectory& users, const std::string& admin_address) {
  Authorizer authorizer(std::nullopt, std::format("An admin can call it on {}.", admin_address),
                        nullptr);
  authorizer.users_ = &users;
  return authorizer;
}

Authorizer Authorizer::Plaintext(const std::string& admin_address) {
  return {Role::kViewer, std::format("Call it on {} instead.", admin_address), nullptr};
}

Authorizer Authorizer::Tls(AccessFiles& files) {
  return {std::nullopt,
          "Use another certificate, or give its name that role in the daemon's policy.", &files};
}

Principal Authorizer::Identify(const CertificateNames& names, std::optional<uid_t> user_id) const {
  if (users_ != nullptr && user_id) {
    const Owner user = users_->Find(*user_id).owner;
    return {Role::kUser, user.name, user};
  }
  if (files_ == nullptr) return {role_, "", owner_};
  if (const std::optional<Policy::Grant> grant = files_->policy()->Find(names)) {
    const std::string name = Printable(grant->name, kMaxCallerTextBytes);
    // Letter case means nothing in a DNS name.
    return {grant->role, name, {name.contains("://") ? name : absl::AsciiStrToLower(name)}};
  }
  const std::vector<std::string>& shown = names.uris.empty() ? names.dns : names.uris;
  return {std::nullopt, shown.empty() ? "" : Printable(shown[0], kMaxCallerTextBytes)};
}

Result<> Authorizer::Authorize(const Principal& principal, std::string_view what,
                               Role required) const {
  if (principal.role && *principal.role >= required) return {};
  if (!principal.role && principal.identity.empty()) {
    return Fail(Reason::kRoleRequired,
                "{} needs a client certificate with a DNS or URI name that has the {} role.", what,
                NameOf(required));
  }
  return Fail(Reason::kRoleRequired, "{} needs the {} role, and {} has {}. {}", what,
              NameOf(required), principal.identity.empty() ? "this connection" : principal.identity,
              principal.role ? NameOf(*principal.role) : "none", cure_);
}

}  // namespace gpukeeper
