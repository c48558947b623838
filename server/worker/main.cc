// Runs CUDA calls for gpukeeperd, which starts it with a socket as its standard input.

#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <print>
#include <string>
#include <vector>

#include "core/executor/hosting_executor.h"
#include "core/executor/serve.h"
#include "core/wire/file_passing.h"

namespace gpukeeper {
namespace {

// A closed socket would go unnoticed while a driver call blocks, so let the kernel end us.
Result<> DieWithDaemon() {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0) return FailWithErrno("follow the daemon");
  ucred daemon{};
  socklen_t size = sizeof daemon;
  if (getsockopt(STDIN_FILENO, SOL_SOCKET, SO_PEERCRED, &daemon, &size) != 0) {
    return Fail(Reason::kInvalidArgument, "Only gpukeeperd can start this program.");
  }
  if (getppid() != daemon.pid) return Fail(Reason::kShuttingDown, "The daemon has ended.");
  return {};
}

// A leaked copy of the daemon's port, lock or device files would outlast their closing there.
void CloseInheritedFiles() {
  std::vector<int> files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    files.push_back(std::stoi(entry.path().filename()));
  }
  for (const int file : files) {
    if (file > wire::kFileSocket) close(file);
  }
}

// If the host runs out of memory, the kernel should end a worker before any workload.
void VolunteerForOomKiller() { std::ofstream("/proc/self/oom_score_adj") << 1000; }

Result<> RunWorker() {
  GK_TRY(DieWithDaemon());
  CloseInheritedFiles();
  VolunteerForOomKiller();
  // Never destroyed: exiting frees everything at once, even in a context that has failed.
  static HostingExecutor& executor = *new HostingExecutor;
  return Serve({STDIN_FILENO},
               {.run = [](const wire::RequestT& request) { return executor.Run(request); }});
}

}  // namespace
}  // namespace gpukeeper

int main() {  // NOLINT(bugprone-exception-escape)
  const gpukeeper::Result<> result = gpukeeper::RunWorker();
  if (!result) std::println(stderr, "gpukeeper-worker: {}", result.error().message);
  return result ? 0 : 1;
}
