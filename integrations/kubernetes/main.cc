#include <curl/curl.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/log/globals.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "common/program/file_limit.h"
#include "common/program/flags.h"
#include "common/program/logging.h"
#include "common/text.h"
#include "common/version.h"
#include "integrations/kubernetes/server.h"

ABSL_FLAG(std::vector<std::string>, fleet, {},
          "The daemons: the headless Service's name, or addresses with commas between.");
ABSL_FLAG(std::string, fleet_tls_dir, "",
          "Folder with the tls.crt, tls.key and ca.crt for calling the daemons as a scheduler.");
ABSL_FLAG(std::string, listen, "127.0.0.1:9472", "Where kube-scheduler calls, over mutual TLS.");
ABSL_FLAG(std::string, tls_dir, "",
          "Folder with the tls.crt and tls.key for --listen, and the ca.crt of --caller.");
ABSL_FLAG(std::string, caller, "scheduler.gpukeeper",
          "The DNS name in kube-scheduler's client certificate.");
ABSL_FLAG(std::string, kube_api, "",
          "The API server's https URL. Empty for the one that a pod is told of.");
ABSL_FLAG(std::string, kube_account_dir, "/var/run/secrets/kubernetes.io/serviceaccount",
          "Folder with the token and the ca.crt for the API server.");

namespace gpukeeper::extender {
namespace {

absl::StatusOr<KubeApi::Options> ReadApiFlags() {
  std::string url = absl::GetFlag(FLAGS_kube_api);
  if (const std::string host = ReadVariable("KUBERNETES_SERVICE_HOST");
      url.empty() && !host.empty()) {
    url = std::format("https://{}:{}", host.contains(':') ? "[" + host + "]" : host,
                      ReadVariable("KUBERNETES_SERVICE_PORT"));
  }
  if (!url.starts_with("https://"))
    return absl::InvalidArgumentError("Outside a pod, give --kube_api=https://HOST:PORT.");
  return KubeApi::Options{url, absl::GetFlag(FLAGS_kube_account_dir)};
}

absl::StatusOr<ServerOptions> ReadServerFlags() {
  const std::string listen = absl::GetFlag(FLAGS_listen);
  const size_t colon = listen.rfind(':');
  uint32_t port = 0;
  if (colon == 0 || colon == std::string::npos ||
      !absl::SimpleAtoi(listen.substr(colon + 1), &port) || port > UINT16_MAX)
    return absl::InvalidArgumentError("--listen must be HOST:PORT.");
  ServerOptions options{listen.substr(0, colon), static_cast<uint16_t>(port),
                        absl::GetFlag(FLAGS_tls_dir), absl::GetFlag(FLAGS_caller)};
  std::erase_if(options.host, [](char letter) { return letter == '[' || letter == ']'; });
  if (options.tls_folder.empty() || options.caller.empty())
    return absl::InvalidArgumentError(
        "--tls_dir and --caller are required: whoever may call can bind any pod.");
  return options;
}

absl::StatusOr<std::unique_ptr<Fleet>> StartFleet() {
  // Each node takes a descriptor.
  RaiseFileLimit();
  FleetOptions options{absl::GetFlag(FLAGS_fleet), {.timeout = std::chrono::seconds(5)}};
  if (options.addresses.empty()) return absl::InvalidArgumentError("--fleet is required.");
  if (const std::string folder = absl::GetFlag(FLAGS_fleet_tls_dir); !folder.empty())
    options.connection.tls = TlsOptions{.dir = folder};
  return Fleet::Start(options);
}

// Logs when the number of nodes that answer changes, until a signal comes.
void ReportUntilSignal(const Fleet& fleet, const sigset_t& signals) {
  std::string last;
  fleet.WaitUntilComplete(std::chrono::seconds(2));
  const timespec period{.tv_sec = 1};
  do {
    const std::vector<Fleet::NodePtr> nodes = fleet.Nodes();
    std::string report = std::format("{} of {} daemons answer.",
                                     std::ranges::count_if(nodes, &FleetNode::live), nodes.size());
    absl::Status trouble = fleet.lookup_status();
    for (const Fleet::NodePtr& node : nodes) trouble.Update(node->status);
    if (std::exchange(last, report) != report) LOG(INFO) << report << ' ' << trouble.message();
    FlushLog();
  } while (sigtimedwait(&signals, nullptr, &period) < 0);
}

absl::Status Serve(const sigset_t& signals) {
  ABSL_ASSIGN_OR_RETURN(const KubeApi::Options api, ReadApiFlags());
  ABSL_ASSIGN_OR_RETURN(const ServerOptions listen, ReadServerFlags());
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Fleet> fleet, StartFleet());
  Extender extender(*fleet, api);
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<HttpServer> server, StartServer(listen, extender));
  LOG(INFO) << "Listening for " << listen.caller << " on " << listen.host << ':' << server->port();
  ReportUntilSignal(*fleet, signals);
  return absl::OkStatus();
}

}  // namespace
}  // namespace gpukeeper::extender

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  absl::SetProgramUsageMessage("Has kube-scheduler place pods by GPU memory.");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](std::string_view file) {
    return file.starts_with("integrations/");
  };
  usage.version_string = [] { return std::format("gpukeeper-extender {}\n", gpukeeper::kVersion); };
  absl::SetFlagsUsageConfig(usage);
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  const bool has_arguments = !gpukeeper::ParseFlags(argc, argv).empty();
  gpukeeper::StartLogging();
  // Before any thread starts.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  curl_global_init(CURL_GLOBAL_DEFAULT);
  const absl::Status served = has_arguments
                                  ? absl::InvalidArgumentError("It takes only flags. See --help.")
                                  : gpukeeper::extender::Serve(signals);
  LOG_IF(ERROR, !served.ok()) << served.message();
  LOG_IF(INFO, served.ok()) << "Stopped.";
  // gRPC's threads may still be winding down, and must not meet the exit handlers.
  std::_Exit(served.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
}
