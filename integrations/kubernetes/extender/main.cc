#include <algorithm>
#include <chrono>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "common/program/file_limit.h"
#include "integrations/kubernetes/api/program.h"
#include "integrations/kubernetes/extender/server.h"

ABSL_FLAG(std::vector<std::string>, fleet, {},
          "The daemons: the headless Service's name, or addresses with commas between.");
ABSL_FLAG(std::string, fleet_tls_dir, "",
          "Folder with the tls.crt, tls.key and ca.crt for calling the daemons as a scheduler.");
ABSL_FLAG(std::string, listen, "127.0.0.1:9472", "Where kube-scheduler calls, over mutual TLS.");
ABSL_FLAG(std::string, tls_dir, "",
          "Folder with the tls.crt and tls.key for --listen, and the ca.crt of --caller.");
ABSL_FLAG(std::string, caller, "scheduler.gpukeeper",
          "The DNS name in kube-scheduler's client certificate.");
ABSL_FLAG(std::string, cdi_kind, "",
          "For a container runtime that takes only CDI names, such as runtime.nvidia.com/gpu. The "
          "annotation gpukeeper/devices then has KIND=UUID for each GPU.");

namespace gpukeeper::kubernetes {
namespace {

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
void ReportUntilSignal(const Fleet& fleet) {
  std::string last;
  fleet.WaitUntilComplete(std::chrono::seconds(2));
  do {
    const std::vector<Fleet::NodePtr> nodes = fleet.Nodes();
    std::string report = std::format("{} of {} daemons answer.",
                                     std::ranges::count_if(nodes, &FleetNode::live), nodes.size());
    absl::Status trouble = fleet.lookup_status();
    for (const Fleet::NodePtr& node : nodes) trouble.Update(node->status);
    if (std::exchange(last, report) != report) LOG(INFO) << report << ' ' << trouble.message();
  } while (!AwaitStopSignal(std::chrono::seconds(1)));
}

absl::Status Serve(const KubeApi& api) {
  ABSL_ASSIGN_OR_RETURN(const ServerOptions listen, ReadServerFlags());
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Fleet> fleet, StartFleet());
  Extender extender(*fleet, api, absl::GetFlag(FLAGS_cdi_kind));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<HttpServer> server, StartServer(listen, extender));
  LOG(INFO) << "Listening for " << listen.caller << " on " << listen.host << ':' << server->port();
  ReportUntilSignal(*fleet);
  return absl::OkStatus();
}

}  // namespace
}  // namespace gpukeeper::kubernetes

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  gpukeeper::kubernetes::RunProgram(argc, argv, "gpukeeper-extender",
                                    "Has kube-scheduler place pods by GPU memory.",
                                    gpukeeper::kubernetes::Serve);
}
