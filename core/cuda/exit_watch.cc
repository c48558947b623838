#include "core/cuda/exit_watch.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

namespace gpukeeper::cuda {
namespace {

std::atomic<bool> exit_has_begun = false;
std::atomic<int> calls_under_way = 0;
std::atomic<pid_t> watched_pid = 0;

void OnExit() {
  // A forked child inherits the count, but not the threads.
  if (exit_has_begun.exchange(true) || getpid() != watched_pid) return;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (calls_under_way > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(100));
}

}  // namespace

bool WatchForExit() {
  watched_pid = getpid();
  return std::atexit(OnExit) == 0;
}

CallUnderWay::CallUnderWay() { ++calls_under_way; }
CallUnderWay::~CallUnderWay() { --calls_under_way; }
bool CallUnderWay::ExitHasBegun() { return exit_has_begun; }

}  // namespace gpukeeper::cuda
