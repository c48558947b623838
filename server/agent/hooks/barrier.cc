#include "server/agent/hooks/barrier.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <list>
#include <thread>

#include "server/agent/hooks/allocation_wait.h"
#include "server/agent/hooks/barrier_flags.h"
#include "server/agent/hooks/call_watch.h"
#include "server/agent/hooks/caller.h"
#include "server/agent/hooks/hooks.h"
#include "server/agent/hooks/last_call.h"
#include "server/agent/hooks/pause.h"
#include "server/agent/hooks/room_request.h"
#include "server/agent/hooks/section_hooks.h"
#include "server/agent/quiet_thread.h"

namespace gpukeeper::agent {
namespace {

std::atomic<bool> barrier_installed = false;
// Of the job's own threads.
std::atomic<int> parked_calls = 0;

void WaitWhileClosed(Caller& caller) {
  caller.CheckName();
  // The flags are read again after `parked` is cleared, so a thread seen parked stays out.
  for (int flags = barrier_flags;
       caller.role != Caller::Role::kExempt && (flags & kBarrierClosed) != 0;
       flags = barrier_flags) {
    const int counted = caller.role == Caller::Role::kJob ? 1 : 0;
    caller.parked = true;
    parked_calls += counted;
    parked_calls.notify_one();
    for (; (flags & kBarrierClosed) != 0; flags = barrier_flags) barrier_flags.wait(flags);
    parked_calls -= counted;
    caller.parked = false;
  }
}

void Arrive(Caller& caller) {
  if (caller.role == Caller::Role::kJob) NoteCall();
  if (Caller::InSection(caller.sections)) return;
  ++caller.arrivals;
  if (caller.role == Caller::Role::kExempt ||
      (barrier_flags & (kBarrierClosed | kJobPaused)) == 0 || IsForkedChild())
    return;
  WaitWhilePaused();
  if ((barrier_flags & kBarrierClosed) != 0) WaitWhileClosed(caller);
  if (caller.role == Caller::Role::kJob) NoteCall();
}

[[gnu::noinline]] void* PassBarrierSlowly(pthread_key_t key) {
  const int drivers_errno = errno;
  if (Caller* caller = Caller::Current()) Arrive(*caller);
  errno = drivers_errno;
  return pthread_getspecific(key);
}

[[gnu::hot]] void* PassBarrier(pthread_key_t key) {
  if (barrier_flags != 0 || Caller::Cached() == nullptr) [[unlikely]]
    return PassBarrierSlowly(key);
  return pthread_getspecific(key);
}

// Tells the daemon whenever the suspended job is wanted. It then wakes one that is asleep.
[[noreturn]] void AskToBeWoken() {
  constexpr std::chrono::milliseconds kPeriod{50};
  while (true) {
    parked_calls.wait(0);
    RoomRequest request;
    while (parked_calls > 0) {
      const std::optional<wire::RoomState> state = request.Await({.wakes = true}, kPeriod);
      if (!state || *state > wire::RoomState::Queued) std::this_thread::sleep_for(kPeriod);
      if (state > wire::RoomState::Queued) break;
    }
  }
}

std::unexpected<Error> FailWithoutBarrier(std::string_view why) {
  return Fail(Reason::kNotSuspendable,
              "The agent cannot hold the process's CUDA calls, which could then crash it: {}.",
              why);
}

}  // namespace

void InstallBarrier(const ImportTable& imports) {
  HookThreadStarts(imports);
  barrier_installed = HookSections(imports) &&
                      imports.Rebind("pthread_getspecific", reinterpret_cast<void*>(PassBarrier));
  if (barrier_installed) StartWatchingForCalls();
}

bool HasBarrier() { return barrier_installed; }

Result<> ProveBarrier(const cuda::Driver& driver) {
  if (!barrier_installed) return FailWithoutBarrier("this driver's imports cannot be rebound");
  const Caller* caller = Caller::Current();
  if (!Caller::AllKnown()) return FailWithoutBarrier("it had no memory to follow a thread");
  CUcontext current = nullptr;
  GK_TRY(driver.Call("read the current context", &cuda::Api::CtxGetCurrent, &current));
  if (current != nullptr) return FailWithoutBarrier("its own thread has a context");
  barrier_flags |= kProvingBarrier;
  const Cleanup proved([] { barrier_flags &= ~kProvingBarrier; });
  // These are calls that a suspended driver lets through. Without a context they fail at once.
  const auto reaches_barrier = [&](auto entry, auto... arguments) {
    const uint64_t before = caller->arrivals;
    std::ignore = driver.Call("test the barrier", entry, arguments...);
    return caller->arrivals > before && !Caller::InSection(caller->sections);
  };
  size_t bytes = 0;
  if (reaches_barrier(&cuda::Api::CtxSynchronize) &&
      reaches_barrier(&cuda::Api::StreamSynchronize, CUstream{}) &&
      reaches_barrier(&cuda::Api::MemGetInfo, &bytes, &bytes))
    return {};
  return FailWithoutBarrier("this driver's calls do not begin as the agent expects");
}

Result<Cleanup> CloseBarrier() {
  static bool has_thread = false;
  has_thread = has_thread || StartQuietThread(AskToBeWoken);
  if (!has_thread) return FailWithoutBarrier("it can start no thread");
  barrier_flags |= kBarrierClosed;
  return Cleanup([] {
    barrier_flags &= ~kBarrierClosed;
    barrier_flags.notify_all();
  });
}

Result<> AwaitCallsUnderWay(std::chrono::milliseconds timeout) {
  // Sampling a running thread takes a few ticks of the kernel's clock.
  constexpr std::chrono::milliseconds kShortestTimeout{100};
  const auto deadline = std::chrono::steady_clock::now() + std::max(timeout, kShortestTimeout);
  std::list<CallWatch> watches;
  for (Caller* caller : Caller::All()) watches.emplace_back(*caller);
  while (true) {
    watches.remove_if([](CallWatch& watch) { return watch.IsOutside(); });
    if (watches.empty()) return {};
    if (IsWaitingForRoom()) return FailWithWaitForRoom();
    if (std::chrono::steady_clock::now() >= deadline) {
      return Fail(Reason::kBusy,
                  "Thread {} was not seen to leave its CUDA call in time, as when it waits for GPU "
                  "work. The process runs on.",
                  watches.front().thread_id());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

CudaActivity ReadActivity() {
  if (!barrier_installed) return {};
  return {.last_call = LastCall()};
}

}  // namespace gpukeeper::agent
