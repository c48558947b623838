#include "server/agent/hooks/section_hooks.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <new>
#include <utility>

#include "server/agent/hooks/caller.h"

// No hook has a destructor to run, so that a thread can be cancelled in one.

namespace gpukeeper::agent {
namespace {

enum class Effect { kUnlocks, kLocks, kTriesToLock, kRunsOnce, kMayBlock };

struct Import {
  const char* name;
  Effect effect;
};

// Unlocks come first, so that no lock is counted whose release would be missed. A wait on a
// condition variable needs no entry, since its mutex counts as held.
constexpr auto kImports = [] {
  using enum Effect;
  // clang-format off
  return std::to_array<Import>({
      {"pthread_mutex_unlock", kUnlocks}, {"pthread_rwlock_unlock", kUnlocks},
      {"pthread_spin_unlock", kUnlocks},
      {"pthread_mutex_lock", kLocks}, {"pthread_spin_lock", kLocks},
      {"pthread_rwlock_rdlock", kLocks}, {"pthread_rwlock_wrlock", kLocks},
      {"pthread_mutex_trylock", kTriesToLock}, {"pthread_mutex_timedlock", kTriesToLock},
      {"pthread_spin_trylock", kTriesToLock}, {"pthread_rwlock_tryrdlock", kTriesToLock},
      {"pthread_rwlock_trywrlock", kTriesToLock}, {"pthread_rwlock_timedrdlock", kTriesToLock},
      {"pthread_rwlock_timedwrlock", kTriesToLock},
      {"pthread_once", kRunsOnce}, {"pthread_join", kMayBlock}, {"sem_wait", kMayBlock},
      {"sem_timedwait", kMayBlock}, {"nanosleep", kMayBlock}, {"clock_nanosleep", kMayBlock},
      {"usleep", kMayBlock}, {"sleep", kMayBlock}, {"poll", kMayBlock}, {"ppoll", kMayBlock},
      {"select", kMayBlock}, {"epoll_wait", kMayBlock}, {"ioctl", kMayBlock}, {"syscall", kMayBlock},
      {"fcntl", kMayBlock}, {"flock", kMayBlock}, {"read", kMayBlock}, {"write", kMayBlock},
      {"recv", kMayBlock}, {"recvmsg", kMayBlock}, {"send", kMayBlock}, {"sendmsg", kMayBlock},
      {"connect", kMayBlock}, {"accept", kMayBlock}, {"waitpid", kMayBlock}, {"malloc", kMayBlock},
      {"calloc", kMayBlock}, {"realloc", kMayBlock}, {"posix_memalign", kMayBlock}, {"free", kMayBlock},
  });
  // clang-format on
}();

// On x86-64 a word stands for any integer or pointer, and spare arguments do no harm.
using Word = intptr_t;

// Atomic, since the driver has a thread running while the hooks are installed.
std::array<std::atomic<void*>, kImports.size()> originals;

// After a lock that succeeds, the count stays raised until the unlock.
template <size_t kIndex, typename... Words>
__attribute__((always_inline, no_sanitize("undefined"))) inline Word CountAround(Caller* caller,
                                                                                 Words... words) {
  constexpr Effect kEffect = kImports[kIndex].effect;
  auto* original = reinterpret_cast<Word (*)(Words...)>(originals[kIndex].load());
  if (caller == nullptr) return original(words...);
  if constexpr (kEffect == Effect::kUnlocks) {
    // An unlock never sleeps, so the section can end first.
    caller->LeaveSection();
    return original(words...);
  }
  caller->EnterSection();
  // Should it fail after all, the thread never counts as outside the driver, which is safe.
  if constexpr (kEffect == Effect::kLocks) return original(words...);
  const Word result = original(words...);
  const auto error = static_cast<int>(result);
  if (kEffect != Effect::kTriesToLock || (error != 0 && error != EOWNERDEAD))
    caller->LeaveSection();
  return result;
}

template <size_t kIndex, typename... Words>
[[gnu::noinline]] Word CountForUncachedThread(Words... words) {
  return CountAround<kIndex>(Caller::Current(), words...);
}

// A kernel launch passes some twenty of these.
template <size_t kIndex, typename... Words>
[[gnu::hot]] Word CountSection(Words... words) {
  Caller* caller = Caller::Cached();
  if (caller == nullptr) [[unlikely]]
    return CountForUncachedThread<kIndex>(words...);
  return CountAround<kIndex>(caller, words...);
}

template <size_t kIndex>
bool HookImport(const ImportTable& imports) {
  void* hook = nullptr;
  if constexpr (kImports[kIndex].effect == Effect::kMayBlock) {
    hook = reinterpret_cast<void*>(CountSection<kIndex, Word, Word, Word, Word, Word, Word, Word>);
  } else {
    hook = reinterpret_cast<void*>(CountSection<kIndex, Word, Word>);
  }
  originals[kIndex] = imports.Target(kImports[kIndex].name);
  return originals[kIndex] == nullptr || imports.Rebind(kImports[kIndex].name, hook);
}

struct ThreadStart {
  void* (*function)(void*);
  void* argument;
};

void* RunDriverThread(void* start) {
  const auto [function, argument] = *static_cast<ThreadStart*>(start);
  delete static_cast<ThreadStart*>(start);
  Caller::SetRole(Caller::Role::kExempt);
  return function(argument);
}

int StartDriverThread(pthread_t* thread, const pthread_attr_t* attributes, void* (*function)(void*),
                      void* argument) {
  auto* start = new (std::nothrow) ThreadStart{function, argument};
  const int error = start ? pthread_create(thread, attributes, RunDriverThread, start) : EAGAIN;
  if (error != 0) delete start;
  return error;
}

}  // namespace

void HookThreadStarts(const ImportTable& imports) {
  imports.Rebind("pthread_create", reinterpret_cast<void*>(StartDriverThread));
}

bool HookSections(const ImportTable& imports) {
  return imports.Target("pthread_mutex_lock") != nullptr &&
         [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
           return (HookImport<kIndex>(imports) && ...);
         }(std::make_index_sequence<kImports.size()>());
}

}  // namespace gpukeeper::agent
