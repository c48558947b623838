#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <string>

#include "absl/flags/flag.h"
#include "absl/log/globals.h"
#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "common/permissions.h"
#include "common/program/flags.h"
#include "common/program/logging.h"
#include "common/text.h"
#include "common/version.h"
#include "server/daemon/daemon.h"
#include "server/daemon/resume_all.h"

ABSL_FLAG(std::string, listen, "127.0.0.1:9470",
          "Address of the API: in plaintext for viewers, or with --tls_dir over mutual TLS. :PORT "
          "for every address, empty for none.");
ABSL_FLAG(std::string, runtime_dir, "/run/gpukeeper",
          "Folder for api.sock, on which admins are served, user.sock and agent/agent.sock.");
ABSL_FLAG(bool, user_socket, true,
          "Serve user.sock, on which every local user manages their own leases and processes.");
ABSL_FLAG(std::string, quotas, "",
          "File that limits the memory and priority of users, groups and certificates. Changes are "
          "picked up.");
ABSL_FLAG(absl::Duration, unclaimed_timeout, absl::Minutes(10),
          "How long a user's lease may have no job and no renewal while others wait for its GPU.");
ABSL_FLAG(std::string, default_allow, "",
          "What jobs allow unless they set GPUKEEPER_ALLOW, such as reclaim,suspend.");
ABSL_FLAG(absl::Duration, idle_after, absl::Seconds(2),
          "How long a job must go without a CUDA call or GPU work before it lends its memory.");
ABSL_FLAG(absl::Duration, time_slice, absl::Seconds(30),
          "The shortest turn of busy jobs that do not fit together. It is at least ten times as "
          "long as exchanging them takes.");
ABSL_FLAG(std::string, http_listen, "127.0.0.1:9471",
          "Address of /metrics, /healthz and /readyz, as for --listen.");
ABSL_FLAG(bool, healthz_needs_driver, false,
          "Fail /healthz while there is no usable driver, unless it is detached. A container gets "
          "the driver's files only as it starts, so only a new one can cure that.");
ABSL_FLAG(std::string, tls_dir, "",
          "Folder with tls.crt, tls.key and the ca.crt that signs clients. Changes are picked up.");
ABSL_FLAG(std::string, policy, "",
          "File that gives names in client certificates their roles. Changes are picked up.");
ABSL_FLAG(absl::Duration, max_connection_age, absl::Minutes(10),
          "How long a TLS client may begin calls before it must show its certificate again.");
ABSL_FLAG(bool, insecure_plaintext_grpc, false,
          "Serve --listen in plaintext on any address, where everyone is a viewer.");
ABSL_FLAG(bool, insecure_plaintext_http, false,
          "Serve --http_listen in plaintext on any address, where everyone may read the metrics.");
ABSL_FLAG(std::string, state_dir, "/var/lib/gpukeeper",
          "Folder for state.db, which keeps faults, cordons, leases and suspensions, and for "
          "history.db.");
ABSL_FLAG(
    bool, resume_all, false,
    "Do not serve: resume every suspended process, with no need for state.db, and exit with 0 "
    "if all run. The daemon must be stopped.");
ABSL_FLAG(std::string, node_name, "", "The node's name in Kubernetes. Empty for $NODE_NAME.");
ABSL_FLAG(std::string, pod_logs_dir, "/var/log/pods",
          "The kubelet's log folder, whose entries give each pod's namespace and name.");
ABSL_FLAG(bool, trust_pids, false,
          "Act on pids outside the host's pid namespace. Only where nvidia-smi shows those that ps "
          "does.");
ABSL_FLAG(
    absl::Duration, context_idle_timeout, absl::Minutes(15),
    "How long a hosted context may go unused, unless its creator says otherwise: 90s, 15m, 2h.");
ABSL_FLAG(uint32_t, max_contexts_per_device, 8,
          "How many contexts to host on each GPU. Each takes about 527 MiB. 0 hosts none.");

namespace gpukeeper {
namespace {

Result<> ReadNetworkFlags(DaemonOptions& options) {
  const AccessFiles::Paths access{absl::GetFlag(FLAGS_tls_dir), absl::GetFlag(FLAGS_policy)};
  const bool tls = !access.tls_dir.empty();
  if (tls == access.policy.empty())
    return Fail(Reason::kInvalidArgument, "Give both --tls_dir and --policy, or neither.");
  if (tls) options.access = access;
  GK_ASSIGN(options.listen, ParseListenAddress({"--listen", "--insecure_plaintext_grpc",
                                                absl::GetFlag(FLAGS_listen), tls,
                                                absl::GetFlag(FLAGS_insecure_plaintext_grpc)}));
  GK_ASSIGN(options.http_listen,
            ParseListenAddress({"--http_listen", "--insecure_plaintext_http",
                                absl::GetFlag(FLAGS_http_listen), tls,
                                absl::GetFlag(FLAGS_insecure_plaintext_http)}));
  const absl::Duration age = absl::GetFlag(FLAGS_max_connection_age);
  if (age < absl::Seconds(1) || age > absl::Hours(24))
    return Fail(Reason::kInvalidArgument, "--max_connection_age must be from 1s to 24h.");
  options.max_connection_age = absl::ToChronoMilliseconds(age);
  return {};
}

Result<> ReadLendingFlags(DaemonOptions& options) {
  const Permissions allowed = Permissions::Parse(absl::GetFlag(FLAGS_default_allow));
  if (!allowed.unknown.empty()) {
    return Fail(Reason::kInvalidArgument, "--default_allow has {}. Give any of {}, or none alone.",
                Quoted(allowed.unknown[0]), absl::StrJoin(kPermissionNames, ", "));
  }
  options.default_allow =
      absl::StrJoin(allowed.granted, ",", [](std::string* out, Permission permission) {
        *out += kPermissionNames.at(std::to_underlying(permission));
      });
  const absl::Duration idle_after = absl::GetFlag(FLAGS_idle_after);
  const absl::Duration time_slice = absl::GetFlag(FLAGS_time_slice);
  if (std::min(idle_after, time_slice) < absl::Milliseconds(100) ||
      std::max(idle_after, time_slice) > absl::Hours(24))
    return Fail(Reason::kInvalidArgument,
                "--idle_after and --time_slice must be from 100ms to 24h.");
  options.lending = {absl::ToChronoNanoseconds(idle_after), absl::ToChronoNanoseconds(time_slice)};
  return {};
}

Result<DaemonOptions> ReadFlags() {
  const absl::Duration idle_timeout = absl::GetFlag(FLAGS_context_idle_timeout);
  GK_TRY(ContextRegistry::CheckIdleTimeout(
      std::chrono::duration<double>(absl::ToDoubleSeconds(idle_timeout))));
  std::string node_name = absl::GetFlag(FLAGS_node_name);
  if (node_name.empty()) node_name = ReadVariable("NODE_NAME");
  constexpr size_t kMaxNameBytes = 253;
  if (Printable(node_name, kMaxNameBytes) != node_name) {
    return Fail(Reason::kInvalidArgument,
                "--node_name or $NODE_NAME must be up to {} printable ASCII characters, but is {}.",
                kMaxNameBytes, Quoted(node_name));
  }
  const absl::Duration unclaimed_timeout = absl::GetFlag(FLAGS_unclaimed_timeout);
  if (unclaimed_timeout < absl::Seconds(1) || unclaimed_timeout > absl::Hours(24))
    return Fail(Reason::kInvalidArgument, "--unclaimed_timeout must be from 1s to 24h.");
  DaemonOptions options{
      .runtime_dir = absl::GetFlag(FLAGS_runtime_dir),
      .state_dir = absl::GetFlag(FLAGS_state_dir),
      .quotas = absl::GetFlag(FLAGS_quotas),
      .user_socket = absl::GetFlag(FLAGS_user_socket),
      .healthz_needs_driver = absl::GetFlag(FLAGS_healthz_needs_driver),
      .unclaimed_timeout = absl::ToChronoNanoseconds(unclaimed_timeout),
      .node_name = node_name,
      .contexts = {absl::GetFlag(FLAGS_max_contexts_per_device),
                   absl::ToChronoNanoseconds(idle_timeout)},
      .proc = {absl::GetFlag(FLAGS_pod_logs_dir), absl::GetFlag(FLAGS_trust_pids)},
  };
  GK_TRY(ReadNetworkFlags(options));
  GK_TRY(ReadLendingFlags(options));
  return options;
}

// Opens /dev/null for each standard stream that is closed, so that no socket takes its number.
void FillClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

}  // namespace
}  // namespace gpukeeper

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  gpukeeper::FillClosedStreams();
  gpukeeper::DescribeProgram("gpukeeperd", "Serves this node's NVIDIA GPUs over gRPC.", "server/");
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  const std::vector<std::string> arguments = gpukeeper::ParseFlags(argc, argv);
  gpukeeper::StartLogging();
  if (!arguments.empty()) {
    LOG(ERROR) << "Unexpected argument " << gpukeeper::Quoted(arguments[0]) << ". See --help.";
    return EXIT_FAILURE;
  }
  // A log reader that goes away must not take the daemon with it.
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  // Nor must a limit on the size of files: a write that fails is reported.
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  const gpukeeper::Result<gpukeeper::DaemonOptions> options = gpukeeper::ReadFlags();
  const auto run = absl::GetFlag(FLAGS_resume_all) ? gpukeeper::ResumeAll : gpukeeper::Serve;
  LOG(ERROR) << (options ? run(*options) : options.error()).message;
  return EXIT_FAILURE;
}
