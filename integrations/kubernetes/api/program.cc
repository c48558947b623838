#include "integrations/kubernetes/api/program.h"

#include <curl/curl.h>

#include <csignal>
#include <cstdlib>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/flags/flag.h"
#include "absl/log/globals.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "common/program/flags.h"
#include "common/program/logging.h"
#include "common/text.h"

ABSL_FLAG(std::string, kube_api, "",
          "The API server's https URL. Empty for the one that a pod is told of.");
ABSL_FLAG(std::string, kube_account_dir, "/var/run/secrets/kubernetes.io/serviceaccount",
          "Folder with the token and the ca.crt for the API server.");

namespace gpukeeper::kubernetes {
namespace {

absl::StatusOr<KubeApi::Options> ReadApiFlags(const std::string& program) {
  std::string url = absl::GetFlag(FLAGS_kube_api);
  if (const std::string host = ReadVariable("KUBERNETES_SERVICE_HOST");
      url.empty() && !host.empty()) {
    url = std::format("https://{}:{}", host.contains(':') ? "[" + host + "]" : host,
                      ReadVariable("KUBERNETES_SERVICE_PORT"));
  }
  if (!url.starts_with("https://"))
    return absl::InvalidArgumentError("Outside a pod, give --kube_api=https://HOST:PORT.");
  return KubeApi::Options{url, absl::GetFlag(FLAGS_kube_account_dir), program};
}

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

}  // namespace

void RunProgram(int argc, char** argv, const std::string& name, const std::string& summary,
                const std::function<absl::Status(const KubeApi&)>& serve) {
  DescribeProgram(name, summary, "integrations/");
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  const bool has_arguments = !ParseFlags(argc, argv).empty();
  StartLogging();
  // Before any thread starts.
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  curl_global_init(CURL_GLOBAL_DEFAULT);
  const absl::Status served = [&]() -> absl::Status {
    if (has_arguments) return absl::InvalidArgumentError("It takes only flags. See --help.");
    ABSL_ASSIGN_OR_RETURN(const KubeApi::Options options, ReadApiFlags(name));
    return serve(KubeApi(options));
  }();
  LOG_IF(ERROR, !served.ok()) << served.message();
  LOG_IF(INFO, served.ok()) << "Stopped.";
  // gRPC's threads may still be winding down, and must not meet the exit handlers.
  std::_Exit(served.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
}

bool AwaitStopSignal(std::chrono::seconds time) {
  FlushLog();
  const sigset_t signals = StopSignals();
  const timespec period{.tv_sec = time.count()};
  return sigtimedwait(&signals, nullptr, &period) >= 0;
}

}  // namespace gpukeeper::kubernetes
