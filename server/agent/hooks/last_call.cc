#include "server/agent/hooks/last_call.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "server/agent/hooks/barrier_flags.h"
#include "server/agent/quiet_thread.h"

namespace gpukeeper::agent {
namespace {

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is a constant.
constinit std::atomic<std::chrono::steady_clock::time_point> watching_since;

[[noreturn]] void WatchForCalls() {
  while (true) {
    // The time is read after the flag is set, so that no call falls between the two.
    watching_since = std::chrono::steady_clock::time_point::max();
    barrier_flags |= kWatchingForCall;
    watching_since = std::chrono::steady_clock::now();
    // A busy job clears the flag meanwhile, and so needs no system call to wake this thread.
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    for (int flags = barrier_flags; (flags & kWatchingForCall) != 0; flags = barrier_flags)
      barrier_flags.wait(flags);
  }
}

}  // namespace

void StartWatchingForCalls() { StartQuietThread(WatchForCalls); }

void NoteCall() {
  if ((barrier_flags & kWatchingForCall) == 0) return;
  barrier_flags &= ~kWatchingForCall;
  barrier_flags.notify_all();
}

std::chrono::steady_clock::time_point LastCall() {
  const auto now = std::chrono::steady_clock::now();
  return (barrier_flags & kWatchingForCall) != 0 ? std::min(now, watching_since.load()) : now;
}

}  // namespace gpukeeper::agent
