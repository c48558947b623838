#include "client/lib/endpoint.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <format>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "client/lib/address.h"
#include "client/lib/credentials.h"
#include "client/lib/error_info.h"
#include "client/lib/invalid.h"
#include "common/text.h"
#include "common/version.h"
#include "gpukeeper/errors.h"
#include "grpcpp/create_channel.h"

namespace gpukeeper::internal {
namespace {

absl::Status DaemonsError(absl::StatusCode code, const std::string& message, ErrorInfo info) {
  absl::Status error = MakeError(code, message, info.reason, info.metadata["driver_error"]);
  MemoryShortage shortage;
  if (absl::SimpleAtoi(info.metadata["available_bytes"], &shortage.available_bytes) &&
      absl::SimpleAtoi(info.metadata["shortfall_bytes"], &shortage.shortfall_bytes))
    return WithShortage(error, shortage);
  return error;
}

// The event history shows it as the caller's own word.
std::string UserAgent() {
  std::string program = std::string(program_invocation_short_name).substr(0, 64);
  std::ranges::replace_if(program, [](unsigned char c) { return !absl::ascii_isgraph(c); }, '?');
  return std::format("gpukeeper/{} ({}; uid {}; pid {})", kVersion, program, getuid(), getpid());
}

absl::Status CheckOptions(const ConnectionOptions& options) {
  if (options.timeout.count() <= 0) return Invalid("The timeout must be above 0.");
  if (options.retry.max_attempts < 1) return Invalid("max_attempts must be at least 1.");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Endpoint>> Endpoint::Create(ConnectionOptions options) {
  if (absl::Status checked = CheckOptions(options); !checked.ok()) return checked;
  Discovery found = options.address.empty() ? Discover() : Discovery{options.address};
  const absl::StatusOr<std::string> address = CanonicalAddress(found.address);
  if (!address.ok()) return address.status();
  options.address = *address;
  const bool is_socket = address->starts_with("unix:");
  if (const std::string folder = ReadVariable("GPUKEEPER_TLS_DIR");
      !folder.empty() && !options.tls && !is_socket) {
    options.tls = TlsOptions{.dir = folder};
  }
  const auto credentials = MakeCredentials(options.tls);
  if (!credentials.ok()) return credentials.status();

  grpc::ChannelArguments arguments;
  // gRPC's own pauses grow to two minutes, long after a restarted daemon is back.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // So that the kernel gives a dead peer up. Servers allow no more pings than this.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 6 * 60 * 1000);
  arguments.SetUserAgentPrefix(UserAgent());
  // A node is called directly, whatever proxy the environment names for the web.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (options.tls && !options.tls->server_name.empty())
    arguments.SetSslTargetNameOverride(options.tls->server_name);
  const std::string target = is_socket ? *address : "dns:///" + *address;
  return std::make_shared<const Endpoint>(
      std::move(options), grpc::CreateCustomChannel(target, *credentials, arguments),
      std::move(found.tried_sockets), *credentials);
}

absl::Status Endpoint::Explain(const grpc::Status& status) const {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  const ErrorInfo info = ReadErrorInfo(status.error_details());
  const std::string& address = options.address;
  // A connection that breaks leaves the channel idle.
  const grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/false);
  const bool connecting =
      state == GRPC_CHANNEL_CONNECTING || state == GRPC_CHANNEL_TRANSIENT_FAILURE;
  if (info.reason.empty() && connecting &&
      (code == absl::StatusCode::kUnavailable || code == absl::StatusCode::kDeadlineExceeded)) {
    const std::string tried =
        tried_sockets.empty() ? "" : ", nor at " + absl::StrJoin(tried_sockets, " or ");
    return MakeError(
        absl::StatusCode::kUnavailable,
        std::format("Cannot connect to gpukeeperd at {}{}. {} gRPC says: {}", address, tried,
                    AdviceOnConnecting(address, options.tls), status.error_message()),
        kCannotConnect);
  }
  if (info.reason.empty() && code == absl::StatusCode::kUnavailable) {
    return MakeError(code,
                     std::format("The connection to gpukeeperd at {} broke during the call, which "
                                 "may have been done. Check the daemon's log. gRPC says: {}",
                                 address, status.error_message()),
                     kConnectionLost);
  }
  if (info.reason.empty() && code == absl::StatusCode::kDeadlineExceeded) {
    return MakeError(
        code,
        std::format("gpukeeperd at {} did not answer in time. Work that it had begun goes on.",
                    address),
        "DEADLINE_EXCEEDED");
  }
  if (info.reason.empty() && code == absl::StatusCode::kUnimplemented) {
    return {code, std::format("The server at {} does not know this call. Check that it is "
                              "gpukeeperd, and not an older one.",
                              address)};
  }
  return DaemonsError(code, status.error_message(), info);
}

}  // namespace gpukeeper::internal
