#include "server/daemon/workers/launcher.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ranges>
#include <vector>

#include "core/wire/file_passing.h"

namespace gpukeeper {
namespace {

std::unexpected<Error> FailWithShutdown() {
  return Fail(Reason::kShuttingDown, "The daemon is shutting down, and its contexts end with it.");
}

// A worker must see every GPU that NVML lists, and is no workload to inject an agent into.
std::vector<std::string> WorkerEnvironment(std::string_view gpu) {
  // The probe's kernel is not worth a file.
  std::vector<std::string> kept = {"CUDA_CACHE_DISABLE=1"};
  // CUDA shows a MIG instance only when asked for it.
  if (gpu.starts_with("MIG-")) kept.push_back(std::format("CUDA_VISIBLE_DEVICES={}", gpu));
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with("CUDA_VISIBLE_DEVICES=") && !text.starts_with("CUDA_INJECTION64_PATH=")) {
      kept.emplace_back(text);
    }
  }
  return kept;
}

Result<pid_t> SpawnProcess(std::string program, int socket, int file_socket,
                           std::vector<std::string> variables) {
  std::vector<char*> environment(variables.size() + 1);
  std::ranges::transform(variables, environment.begin(),
                         [](std::string& text) { return text.data(); });
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&files, file_socket, wire::kFileSocket);
  // Standard output is the audit log.
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  // A process group of its own, so that Ctrl-C reaches the daemon alone.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::array<char*, 2> arguments = {program.data(), nullptr};
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, program.c_str(), &files, &attributes, arguments.data(), environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return pid;
  errno = error;
  return FailWithErrno("start " + program);
}

}  // namespace

Launcher::Launcher(Loop& loop, std::filesystem::path program)
    : loop_(&loop), program_(std::move(program)), child_ended_(loop) {
  child_ended_.add(SIGCHLD, asio::signal_set::flags::restart);
  ReapOnSignal();
}

Result<std::shared_ptr<Worker>> Launcher::Start(std::string_view gpu) {
  if (shutting_down_) return FailWithShutdown();
  if (refusal_) return std::unexpected(*refusal_);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return FailWithErrno("make a socket for a worker");
  }
  Channel::Socket ours(*loop_, asio::local::stream_protocol(), ends[0]);
  const Cleanup close_theirs([&] { close(ends[1]); });
  std::array<int, 2> file_ends{};
  if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, file_ends.data()) != 0)
    return FailWithErrno("make a socket for a worker");
  OwnedFile our_files = OwnFile(file_ends[0]);
  const OwnedFile their_files = OwnFile(file_ends[1]);
  GK_ASSIGN(const pid_t pid,
            SpawnProcess(program_, ends[1], their_files.descriptor, WorkerEnvironment(gpu)));
  return workers_[pid] =
             std::make_shared<Worker>(*loop_, pid, std::move(ours), std::move(our_files));
}

void Launcher::Pause(const Error& why) {
  refusal_ = why;
  for (const auto& worker : workers_ | std::views::values) worker->Stop(why);
}

Async<> Launcher::Shutdown(Deadline deadline) {
  shutting_down_ = true;
  const auto workers = workers_ | std::views::values | std::ranges::to<std::vector>();
  for (const auto& worker : workers) worker->Stop(FailWithShutdown().error());
  for (const auto& worker : workers) GK_CO_TRY(co_await worker->exited().Wait(deadline));
  co_return Result<>();
}

void Launcher::ReapOnSignal() {
  child_ended_.async_wait([this](std::error_code cancelled, int /*signal*/) {
    if (cancelled) return;
    // By pid: NVML starts helpers too, and waits for them itself.
    std::erase_if(workers_, [](const auto& entry) {
      int status = 0;
      if (waitpid(entry.first, &status, WNOHANG) == 0) return false;
      entry.second->OnExit(status);
      return true;
    });
    ReapOnSignal();
  });
}

}  // namespace gpukeeper
