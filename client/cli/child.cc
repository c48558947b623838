#include "client/cli/child.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/text.h"

namespace gpukeeper::cli {
namespace {

constexpr std::array kPassedOn = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): a signal handler sees no other.
std::atomic<pid_t> child = 0;
std::atomic<int> early_signal = 0;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

void DeliverEarlySignal() {
  if (child <= 0) return;
  if (const int signal = early_signal.exchange(0)) kill(child, signal);
}

void PassOn(int signal, siginfo_t* info, void* /*context*/) {
  const int saved_errno = errno;
  // The terminal sends Ctrl-C to the child too.
  const bool has_its_own = info->si_code == SI_KERNEL && (signal == SIGINT || signal == SIGQUIT);
  if (child == 0) {
    early_signal = signal;
    DeliverEarlySignal();
  } else if (child > 0 && !has_its_own) {
    kill(child, signal);
  }
  errno = saved_errno;
}

void CatchSignals() {
  std::ignore = std::signal(SIGCHLD, SIG_DFL);
  for (const int signal : kPassedOn) {
    struct sigaction action{};
    // What is ignored, as under nohup, stays so for the child.
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) continue;
    action.sa_sigaction = PassOn;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

int ReportCannotRun(const std::string& program, int error) {
  constexpr int kNotFound = 127;
  constexpr int kNotExecutable = 126;
  std::cerr << std::format("gpukeeper: Could not run '{}': {}.\n", program,
                           std::generic_category().message(error));
  return error == ENOENT ? kNotFound : kNotExecutable;
}

}  // namespace

int BecomeCommand(std::vector<std::string> command) {
  execvp(command[0].c_str(), PointersTo(command).data());
  return ReportCannotRun(command[0], errno);
}

int CheckProgram(const std::string& program) {
  const std::string path = ReadVariable("PATH");
  std::vector<std::string> folders = absl::StrSplit(path.empty() ? "/bin:/usr/bin" : path, ':');
  if (program.contains('/')) folders = {""};
  int error = ENOENT;
  for (const std::string& folder : folders) {
    const std::filesystem::path file = std::filesystem::path(folder) / program;
    std::error_code unknown;
    if (!std::filesystem::exists(file, unknown)) continue;
    if (access(file.c_str(), X_OK) == 0 && !std::filesystem::is_directory(file, unknown)) return 0;
    error = EACCES;
  }
  return ReportCannotRun(program, error);
}

int RunChild(std::vector<std::string> command, const std::map<std::string, std::string>& variables,
             const std::function<void(pid_t)>& on_start) {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!variables.contains(text.substr(0, text.find('=')))) environment.push_back(text);
  }
  for (const auto& [name, value] : variables)
    environment.push_back(std::format("{}={}", name, value));

  CatchSignals();
  // What the command leaves behind becomes this process's child.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  pid_t pid = 0;
  if (const int error = posix_spawnp(&pid, command[0].c_str(), nullptr, nullptr,
                                     PointersTo(command).data(), PointersTo(environment).data()))
    return ReportCannotRun(command[0], error);
  child = pid;
  DeliverEarlySignal();
  on_start(pid);
  // It is reaped only once no signal goes to its pid, which may then become another's.
  siginfo_t end{};
  while (end.si_pid != pid) {
    if (waitid(P_ALL, 0, &end, WEXITED | WNOWAIT) != 0 && errno != EINTR) break;
    if (end.si_pid > 0 && end.si_pid != pid) waitpid(end.si_pid, nullptr, WNOHANG);
  }
  child = -1;
  waitpid(pid, nullptr, 0);
  constexpr int kSignalled = 128;
  return end.si_code == CLD_EXITED ? end.si_status : kSignalled + end.si_status;
}

std::set<pid_t> LiveChildren() {
  std::set<pid_t> children;
  if (waitpid(-1, nullptr, WNOHANG) < 0) return children;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", unreadable)) {
    pid_t pid = 0;
    // It gives 0 only for a child that runs.
    if (absl::SimpleAtoi(entry.path().filename().native(), &pid) &&
        waitpid(pid, nullptr, WNOHANG) == 0)
      children.insert(pid);
  }
  return children;
}

}  // namespace gpukeeper::cli
