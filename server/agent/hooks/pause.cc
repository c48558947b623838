#include "server/agent/hooks/pause.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <ctime>
#include <thread>
#include <vector>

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

constexpr std::chrono::microseconds kPausePollPeriod{500};
// A thread that runs this long and enters no guarded section is not at the start of a CUDA call.
constexpr int64_t kQuietRunNs = 1'000'000;

std::atomic_flag has_pause;
std::atomic<const Caller*> pause_owner = nullptr;
std::atomic<int (*)()> thread_holds_gil = nullptr;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is a constant.
constinit std::atomic<PauseClock::time_point> pause_began;
std::atomic<bool> pause_is_open = false;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is a constant.
constinit std::atomic<PauseClock::time_point> pause_closed;
std::atomic<uint64_t> calls_let_through = 0;
// Each wait takes the next number. These are the last one taken, the last before the pause was
// opened, and the last whose thread surely holds no lock of the owner's.
std::atomic<uint64_t> last_wait = 0;
std::atomic<uint64_t> last_closed_wait = 0;
std::atomic<uint64_t> last_lockless_wait = 0;
// The owner's CPU time, and when that value was first seen.
std::atomic<int64_t> owners_cpu_ns = 0;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is a constant.
constinit std::atomic<PauseClock::time_point> owner_last_ran;

int64_t CpuNanoseconds(const Caller& caller) {
  timespec used{};
  clock_gettime(caller.cpu_clock, &used);
  return used.tv_sec * 1'000'000'000 + used.tv_nsec;
}

bool WaitsForALock(const Caller& owner) {
  if (const int64_t nanoseconds = CpuNanoseconds(owner); owners_cpu_ns != nanoseconds) {
    owner_last_ran = PauseClock::now();
    owners_cpu_ns = nanoseconds;
  }
  return PauseClock::now() - owner_last_ran.load() >= kLockWaitTime;
}

bool MayBlockTheOwner(uint64_t wait) {
  const Caller* owner = pause_owner;
  if (owner == nullptr) return false;
  int (*const holds_gil)() = thread_holds_gil;
  if (holds_gil == nullptr) return false;
  const bool may_hold_its_lock =
      wait > last_lockless_wait && (holds_gil() != 0 || WaitsForALock(*owner));
  return (may_hold_its_lock || PauseClock::now() - pause_began.load() >= kLongPause) &&
         !owner->parked && MaySleepOutsideDriver(*owner);
}

// One thread, from the last guarded section that it was seen to enter.
struct QuietWatch {
  bool IsQuiet() {
    if (caller->thread_id == 0 || caller->parked || MaySleepOutsideDriver(*caller)) return true;
    const int64_t now_ns = CpuNanoseconds(*caller);
    const uint64_t now_sections = caller->sections;
    if (now_sections == sections && !Caller::InSection(now_sections))
      return now_ns - cpu_ns >= kQuietRunNs;
    sections = now_sections;
    cpu_ns = CpuNanoseconds(*caller);
    return false;
  }

  const Caller* caller;
  uint64_t sections = UINT64_MAX;
  int64_t cpu_ns = 0;
};

}  // namespace

std::unique_ptr<Pause> Pause::Begin(int (*holds_gil)()) {
  std::unique_ptr<Pause> pause;
  if (has_pause.test_and_set()) return pause;
  pause.reset(new Pause);
  pause->waits_before_ = last_wait;
  pause_owner = Caller::Current();
  thread_holds_gil = holds_gil;
  last_closed_wait = last_lockless_wait = 0;
  pause_began = PauseClock::now();
  SetOpen(false);
  barrier_flags |= kJobPaused;
  return pause;
}

Pause::~Pause() {
  barrier_flags &= ~kJobPaused;
  // The threads that wait must get through before the next pause.
  if (last_wait != waits_before_) std::this_thread::sleep_for(4 * kPausePollPeriod);
  has_pause.clear();
}

void Pause::SetOpen(bool open) {
  if (open) last_closed_wait = last_wait.load();
  if (!open) pause_closed = PauseClock::now();
  pause_is_open = open;
}

void Pause::NoteLocksTaken() { last_lockless_wait = last_closed_wait.load(); }

uint64_t Pause::CallsLetThrough() { return calls_let_through; }

bool Pause::AwaitQuiet(PauseClock::time_point deadline) {
  std::vector<QuietWatch> watches;
  for (const Caller* caller : Caller::All()) {
    if (caller != pause_owner && caller->role != Caller::Role::kExempt) watches.push_back({caller});
  }
  while (true) {
    std::erase_if(watches, [](QuietWatch& watch) { return watch.IsQuiet(); });
    if (watches.empty()) return true;
    if (PauseClock::now() >= deadline) return false;
    std::this_thread::sleep_for(kPausePollPeriod);
  }
}

void WaitWhilePaused() {
  if (Caller::Current() == pause_owner) return;
  const uint64_t wait = ++last_wait;
  while ((barrier_flags & kJobPaused) != 0) {
    if (!pause_is_open && PauseClock::now() - pause_closed.load() >= kLongPause) {
      ++calls_let_through;
      return;
    }
    if (pause_is_open && MayBlockTheOwner(wait)) {
      ++calls_let_through;
      // Either the owner has seen the count rise, or this thread sees that the pause has closed.
      if (pause_is_open) return;
    }
    std::this_thread::sleep_for(kPausePollPeriod);
  }
}

}  // namespace gpukeeper::agent
