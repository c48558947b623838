#include "client/lib/address.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <format>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "client/lib/credentials.h"
#include "client/lib/invalid.h"
#include "common/text.h"
#include "gpukeeper/options.h"

namespace gpukeeper {
namespace {

constexpr std::string_view kSocketScheme = "unix://";
constexpr uint32_t kDefaultPort = 9470;

absl::Status BadAddress(std::string_view address, std::string_view why) {
  return internal::Invalid(std::format("The address '{}' {}.", address, why));
}

bool TakesConnection(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const int file = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  // A full backlog is a busy daemon, not a missing one.
  const bool connected =
      connect(file, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 || errno == EAGAIN;
  close(file);
  return connected;
}

}  // namespace

absl::StatusOr<std::string> internal::CanonicalAddress(std::string_view address) {
  std::string_view text = absl::StripAsciiWhitespace(address);
  if (absl::ConsumePrefix(&text, kSocketScheme) || absl::ConsumePrefix(&text, "unix:") ||
      (text.contains('/') && !text.contains("://")) || text.ends_with(".sock")) {
    std::error_code error;
    const std::string path = std::filesystem::absolute(text, error).lexically_normal();
    if (error || path.size() >= sizeof(sockaddr_un::sun_path) ||
        path.find_first_of("?#%") != std::string::npos) {
      return BadAddress(address, "needs a socket's path, under 108 bytes and without ?, # or %");
    }
    return std::string(kSocketScheme) + path;
  }
  if (text.contains("://"))
    return BadAddress(address, "is a URL; give HOST:PORT, and ask for TLS separately");

  const size_t colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
  const std::string_view host = text.substr(0, colon);
  uint32_t port = kDefaultPort;
  if (host.contains(':') && !host.ends_with(']'))
    return BadAddress(address, "is ambiguous; put an IPv6 address in brackets: [::1]:9470");
  if (host.find_first_not_of("0123456789") == std::string_view::npos || host.contains(' ')) {
    return BadAddress(address, "has no host; give HOST:PORT, such as 127.0.0.1:9470");
  }
  if (colon != std::string_view::npos &&
      (!absl::SimpleAtoi(text.substr(colon + 1), &port) || port == 0 || port > UINT16_MAX)) {
    return BadAddress(address, "needs a port from 1 to 65535");
  }
  return std::format("{}:{}", host, port);
}

internal::Discovery internal::Discover() {
  if (std::string chosen = ReadVariable("GPUKEEPER_SERVER"); !chosen.empty()) return {chosen};
  // Falling back from here could reach a node's real daemon in place of a test's.
  if (const std::string folder = ReadVariable("GPUKEEPER_RUNTIME_DIR"); !folder.empty()) {
    const bool is_shut_out = access((folder + "/api.sock").c_str(), W_OK) != 0 && errno == EACCES;
    return {"unix:" + folder + (is_shut_out ? "/user.sock" : "/api.sock")};
  }
  return FirstLocalDaemon({std::format("/tmp/gpukeeper-{}/api.sock", getuid()),
                           "/run/gpukeeper/api.sock", "/run/gpukeeper/user.sock"});
}

internal::Discovery internal::FirstLocalDaemon(const std::vector<std::string>& sockets) {
  for (const std::string& path : sockets) {
    struct stat status{};
    // Anyone can make a folder in /tmp.
    const bool trusted =
        stat(path.c_str(), &status) == 0 && (status.st_uid == geteuid() || status.st_uid == 0);
    if (trusted && TakesConnection(path)) return {"unix:" + path};
  }
  return {std::format("127.0.0.1:{}", kDefaultPort), sockets};
}

std::string internal::AdviceOnConnecting(const std::string& address,
                                         const std::optional<TlsOptions>& tls) {
  std::string_view path = address;
  if (!absl::ConsumePrefix(&path, kSocketScheme))
    return "Check that gpukeeperd is running and listens there. " + AdviceOnTls(tls);
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    return "That is a folder. Give the path of the api.sock in it.";
  if (access(std::string(path).c_str(), W_OK) == 0)
    return "The socket exists, so check that gpukeeperd is still running.";
  if (errno == EACCES)
    return "This user may not use the socket. Give the user.sock beside it, or run as the daemon's "
           "user.";
  return "There is no such socket. Check that gpukeeperd is running, and its --runtime_dir.";
}

std::string AgentSocketBeside(const std::string& address) {
  const std::string canonical = internal::CanonicalAddress(address).value_or("");
  if (!canonical.starts_with(kSocketScheme)) return "";
  return std::filesystem::path(canonical.substr(kSocketScheme.size()))
      .replace_filename("agent/agent.sock");
}

std::string DefaultAddress() { return internal::Discover().address; }

}  // namespace gpukeeper
