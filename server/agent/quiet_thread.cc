#include "server/agent/quiet_thread.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <format>
#include <thread>

#include "core/base/owned.h"
#include "server/agent/options.h"

namespace gpukeeper::agent {

Cleanup BlockSignals() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  return Cleanup([before] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
}

bool StartQuietThread(std::move_only_function<void()> body) {
  const Cleanup unblock = BlockSignals();
  try {
    std::thread([body = std::move(body)]() mutable {
      pthread_setname_np(pthread_self(), "gpukeeper");
      try {
        body();
      } catch (...) {
        Log("A thread ended on an exception.");
      }
    }).detach();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

void TellUser(std::string_view message) {
  StartQuietThread([line = std::format("gpukeeper: {}\n", message)] {
    std::ignore = write(STDERR_FILENO, line.data(), line.size());
  });
}

void Log(std::string_view message) {
  if (!Options::Get().log) return;
  const std::string line = std::format("gpukeeper agent {}: {}\n", getpid(), message);
  std::ignore = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace gpukeeper::agent
