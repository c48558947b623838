#include "integrations/kubernetes/extender/server.h"

#include <algorithm>

#include "absl/strings/match.h"

namespace gpukeeper::kubernetes {
namespace {

// The scheduler binds pods all at once, each on a connection of its own.
constexpr size_t kMaxConnections = 1024;
constexpr size_t kMaxRequestBytes = 8 << 20;
// A parsed value takes up to 200 bytes, however short its text.
constexpr size_t kMaxRequestValues = 100'000;

bool HasName(const std::string& wanted, const CertificateNames& names) {
  return std::ranges::any_of(
      names.dns, [&](const std::string& name) { return absl::EqualsIgnoreCase(name, wanted); });
}

Result<std::shared_ptr<const TlsIdentity>> LoadIdentity(const std::string& folder) {
  const Result<TlsIdentity> identity = TlsIdentity::Load(folder);
  if (identity) return std::make_shared<const TlsIdentity>(*identity);
  return Fail(Reason::kInvalidArgument,
              "{} must hold tls.crt, its tls.key, and ca.crt, as PEM text. {}", folder,
              identity.error().message);
}

HttpResponse AnswerScheduler(Extender& extender, const std::string& caller,
                             const HttpRequest& request) {
  if (!HasName(caller, request.names)) return {403, "Only " + caller + " may call.\n"};
  if (request.path == "/readyz") return {extender.ready() ? 200 : 503, "{}\n", "application/json"};
  const std::string& path = request.path;
  if (request.method != "POST" || (path != "/filter" && path != "/prioritize" && path != "/bind"))
    return {404, "POST to /filter, /prioritize or /bind.\n"};
  if (CountJsonValues(request.body) > kMaxRequestValues)
    return {413, std::format("A request may have {} JSON values. Set nodeCacheCapable in the "
                             "scheduler's configuration.\n",
                             kMaxRequestValues)};
  const absl::StatusOr<std::string> answer = [&]() -> absl::StatusOr<std::string> {
    const absl::StatusOr<Json> json = Json::Parse(request.body);
    if (!json.ok()) return json.status();
    if (path == "/filter") return extender.Filter(*json);
    return path == "/bind" ? extender.Bind(*json) : extender.Prioritize(*json);
  }();
  if (!answer.ok()) return {400, std::string(answer.status().message()) + "\n"};
  return {200, *answer + "\n", "application/json"};
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> StartServer(const ServerOptions& options,
                                                        Extender& extender) {
  Result<std::unique_ptr<HttpServer>> server =
      HttpServer::Start({.listen = {options.host, options.port, "--listen", kMaxConnections},
                         .identity = std::bind_front(LoadIdentity, options.tls_folder),
                         .requires_certificate = true,
                         .is_trusted = std::bind_front(HasName, options.caller),
                         .max_body_bytes = kMaxRequestBytes},
                        std::bind_front(AnswerScheduler, std::ref(extender), options.caller));
  if (!server) return absl::InvalidArgumentError(server.error().message);
  return *std::move(server);
}

}  // namespace gpukeeper::kubernetes
