#include "server/agent/hooks/pause.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <thread>

#include "server/agent/hooks/barrier_flags.h"
#include "server/agent/hooks/call_watch.h"
#include "server/agent/hooks/caller.h"

namespace gpukeeper::agent {
namespace {

using PauseClock = std::chrono::steady_clock;

// A thread that waits for the GIL wakes every 5 ms. One that sleeps this long waits for a lock.
constexpr std::chrono::milliseconds kLockWaitTime{20};
// After this, whatever blocks the owner may depend on any of the job's threads.
constexpr std::chrono::seconds kLongPause{3};

std::atomic<const Caller*> pause_owner = nullptr;
std::atomic<int (*)()> thread_holds_gil = nullptr;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is a constant.
constinit std::atomic<PauseClock::time_point> pause_began;
std::atomic<bool> pause_is_strict = false;
std::atomic<uint64_t> calls_let_through = 0;
// Each wait takes the next number. These are the last one taken, the last before the pause was
// relaxed, and the last whose thread surely holds no lock of the owner's.
std::atomic<uint64_t> last_wait = 0;
std::atomic<uint64_t> last_strict_wait = 0;
std::atomic<uint64_t> last_lockless_wait = 0;
// The owner's CPU time, and when that value was first seen.
std::atomic<int64_t> owners_cpu_ns = 0;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is a constant.
constinit std::atomic<PauseClock::time_point> owner_last_ran;

bool WaitsForALock(const Caller& owner) {
  timespec used{};
  clock_gettime(owner.cpu_clock, &used);
  if (const int64_t nanoseconds = used.tv_sec * 1'000'000'000 + used.tv_nsec;
      owners_cpu_ns != nanoseconds) {
    owner_last_ran = PauseClock::now();
    owners_cpu_ns = nanoseconds;
  }
  return PauseClock::now() - owner_last_ran.load() >= kLockWaitTime;
}

bool MayBlockTheOwner(uint64_t wait) {
  const Caller* owner = pause_owner;
  if (owner == nullptr) return true;
  const bool may_hold_its_lock =
      wait > last_lockless_wait && (thread_holds_gil.load()() != 0 || WaitsForALock(*owner));
  return (may_hold_its_lock || PauseClock::now() - pause_began.load() >= kLongPause) &&
         !owner->parked && MaySleepOutsideDriver(*owner);
}

}  // namespace

Pause::Pause(int (*holds_gil)()) {
  pause_owner = Caller::Current();
  thread_holds_gil = holds_gil;
  last_strict_wait = last_lockless_wait = 0;
  pause_began = PauseClock::now();
  pause_is_strict = true;
  barrier_flags |= kJobPaused;
}

Pause::~Pause() { barrier_flags &= ~kJobPaused; }

void Pause::SetStrict(bool strict) {
  if (!strict) last_strict_wait = last_wait.load();
  pause_is_strict = strict;
}

void Pause::NoteLocksTaken() { last_lockless_wait = last_strict_wait.load(); }

uint64_t Pause::CallsLetThrough() { return calls_let_through; }

bool Pause::HasCallUnderWay() {
  return std::ranges::any_of(Caller::All(), [](const Caller* caller) {
    return caller->role == Caller::Role::kJob && Caller::InSection(caller->sections);
  });
}

void WaitWhilePaused() {
  const uint64_t wait = ++last_wait;
  while ((barrier_flags & kJobPaused) != 0) {
    if (!pause_is_strict && MayBlockTheOwner(wait)) {
      ++calls_let_through;
      // Either the owner has seen the count rise, or this thread sees that it has become strict.
      if (!pause_is_strict) return;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
}

}  // namespace gpukeeper::agent
