#include <sys/resource.h>
#include <unistd.h>

#include <asio/signal_set.hpp>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log.h"
#include "absl/time/time.h"
#include "common/version.h"
#include "server/daemon/endpoints.h"
#include "server/daemon/rpc/rpc_server.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

ABSL_FLAG(std::string, listen, "127.0.0.1:9470",
          "Loopback address on which viewers are served in plaintext. Empty for none.");
ABSL_FLAG(std::string, runtime_dir, "/run/gpukeeper",
          "Folder for api.sock, on which admins are served, and agent/agent.sock.");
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

constexpr std::chrono::seconds kWorkerExitPatience{5};

// Does not wait for threads or exit handlers, which may be stuck in the driver.
[[noreturn]] void Exit(int status) {
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();
#endif
  std::_Exit(status);
}

Result<ContextRegistry::Options> ContextOptions() {
  const absl::Duration idle_timeout = absl::GetFlag(FLAGS_context_idle_timeout);
  GK_TRY(ContextRegistry::CheckIdleTimeout(
      std::chrono::duration<double>(absl::ToDoubleSeconds(idle_timeout))));
  return ContextRegistry::Options{absl::GetFlag(FLAGS_max_contexts_per_device),
                                  absl::ToChronoNanoseconds(idle_timeout)};
}

Result<std::filesystem::path> FindWorker() {
  std::error_code error;
  const std::filesystem::path root =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path().parent_path();
  std::filesystem::path worker = root / "lib/gpukeeper/gpukeeper-worker";
  if (std::filesystem::exists(worker, error)) return worker;
  return Fail(Reason::kNotFound, "{} is missing. Keep the package's bin and lib folders together.",
              worker.native());
}

// Agents alone may take as many descriptors as the usual soft limit.
void RaiseFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur =
      std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 16 * Agents::kMaxConnections));
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Returns only if the daemon cannot start.
Result<> Serve() {
  const std::string listen = absl::GetFlag(FLAGS_listen);
  GK_TRY(CheckListenAddress(listen));
  GK_ASSIGN(const ContextRegistry::Options context_options, ContextOptions());
  GK_ASSIGN(const std::filesystem::path worker, FindWorker());
  GK_ASSIGN(const RuntimeDir runtime_dir, RuntimeDir::Claim(absl::GetFlag(FLAGS_runtime_dir)));

  RaiseFileLimit();
  Loop loop(1);
  asio::signal_set stop_signals(loop, SIGTERM, SIGINT);
  Inventory inventory(loop);
  Launcher launcher(loop, worker);
  PropertyCache properties(loop, launcher);
  Admission admission(inventory);
  ContextRegistry contexts(loop, launcher, admission, context_options);
  Host host(loop, inventory, {absl::GetFlag(FLAGS_pod_logs_dir), absl::GetFlag(FLAGS_trust_pids)});
  Agents agents(loop, inventory, host);
  ProcessTable processes(loop, inventory, host, agents);
  GK_TRY(agents.Listen(runtime_dir.agent_socket));
  Cleanup remove_socket([&] { unlink(runtime_dir.agent_socket.c_str()); });
  GK_ASSIGN(const auto server,
            RpcServer::Start({loop, inventory, properties, admission, contexts, agents, processes},
                             runtime_dir.api_socket, listen));

  bool stopping = false;
  Spawn(loop, [&] {
    return inventory.Follow([&](bool usable) { server->SetServing(usable && !stopping); });
  });
  Spawn(loop, [&] { return contexts.Patrol(); });
  Spawn(loop, [&]() -> Async<> {
    const Result<> trusted = co_await host.CheckPids();
    LOG_IF(WARNING, !trusted) << "Not acting on workloads. " << trusted.error().message;
    co_return trusted;
  });
  stop_signals.async_wait([&](std::error_code /*cancelled*/, int signal) {
    LOG(INFO) << "Stopping on signal " << signal << ".";
    stopping = true;
    server->SetServing(false);
    Spawn(loop, [&]() -> Async<> {
      const Result<> ended = co_await launcher.Shutdown(Clock::now() + kWorkerExitPatience);
      LOG_IF(WARNING, !ended) << "A worker is stuck in the driver, and will end when that returns.";
      loop.stop();
      co_return ended;
    });
  });
  loop.run();

  server->Shutdown();
  remove_socket = {};
  LOG(INFO) << "Stopped.";
  Exit(EXIT_SUCCESS);
}

void ConfigureUsage() {
  absl::SetProgramUsageMessage("Serves this node's NVIDIA GPUs over gRPC.");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](std::string_view file) { return file.starts_with("server/"); };
  usage.version_string = [] { return std::format("gpukeeperd {}\n", kVersion); };
  absl::SetFlagsUsageConfig(usage);
}

}  // namespace
}  // namespace gpukeeper

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  gpukeeper::ConfigureUsage();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  const std::vector<char*> arguments = absl::ParseCommandLine(argc, argv);
  absl::InitializeLog();
  if (arguments.size() > 1) {
    LOG(ERROR) << "Unexpected argument " << gpukeeper::Quoted(arguments[1]) << ". See --help.";
    return EXIT_FAILURE;
  }
  // A log reader that goes away must not take the daemon with it.
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  LOG(ERROR) << gpukeeper::Serve().error().message;
  return EXIT_FAILURE;
}
