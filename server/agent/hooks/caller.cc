#include "server/agent/hooks/caller.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <new>
#include <string_view>

namespace gpukeeper::agent {
namespace {

pthread_key_t caller_key;
bool has_caller_key = false;
std::atomic<Caller*> first_caller = nullptr;
std::atomic<bool> a_caller_is_unknown = false;

Caller* TakeRecord(pid_t thread_id) {
  Caller& slot = Caller::SlotOf(__builtin_thread_pointer());
  if (pid_t none = 0; slot.thread_id.compare_exchange_strong(none, thread_id)) return &slot;
  for (Caller* caller = first_caller; caller != nullptr; caller = caller->next) {
    pid_t none = 0;
    if (caller->thread_id.compare_exchange_strong(none, thread_id)) return caller;
  }
  auto* caller = new (std::nothrow) Caller;
  if (caller == nullptr) return nullptr;
  caller->thread_id = thread_id;
  caller->next = first_caller;
  while (!first_caller.compare_exchange_weak(caller->next, caller)) {
  }
  return caller;
}

void FreeRecord(Caller* caller) {
  caller->role = Caller::Role::kJob;
  caller->destructor_rounds = 0;
  caller->sections = 0;
  caller->thread_id = 0;
}

// The driver's own destructors may still run, so the thread keeps its role for the later rounds.
void OnThreadExit(void* record) {
  auto* caller = static_cast<Caller*>(record);
  // A later thread may get the same thread pointer.
  caller->cached_for = nullptr;
  if (++caller->destructor_rounds == PTHREAD_DESTRUCTOR_ITERATIONS - 1 ||
      pthread_setspecific(caller_key, caller) != 0)
    FreeRecord(caller);
}

[[gnu::noinline]] Caller* RegisterThisThread() {
  const int drivers_errno = errno;
  Caller* caller = TakeRecord(static_cast<pid_t>(syscall(SYS_gettid)));
  clockid_t clock = 0;
  if (caller == nullptr || pthread_getcpuclockid(pthread_self(), &clock) != 0 ||
      pthread_setspecific(caller_key, caller) != 0) {
    a_caller_is_unknown = true;
    if (caller != nullptr) FreeRecord(caller);
    caller = nullptr;
  } else {
    caller->cpu_clock = clock;
    caller->cached_for = __builtin_thread_pointer();
    caller->CheckName();
  }
  errno = drivers_errno;
  return caller;
}

}  // namespace

constinit std::array<Caller, 1 << Caller::kSlotBits> Caller::slots_;

bool Caller::Prepare() {
  has_caller_key = pthread_key_create(&caller_key, OnThreadExit) == 0;
  return has_caller_key;
}

Caller* Caller::Current() {
  auto* caller = static_cast<Caller*>(pthread_getspecific(caller_key));
  return caller != nullptr ? caller : RegisterThisThread();
}

std::vector<Caller*> Caller::All() {
  std::vector<Caller*> all;
  for (Caller& slot : slots_) {
    if (slot.thread_id != 0) all.push_back(&slot);
  }
  for (Caller* caller = first_caller; caller != nullptr; caller = caller->next)
    all.push_back(caller);
  return all;
}

bool Caller::AllKnown() { return !a_caller_is_unknown; }

void Caller::SetRole(Role role) {
  if (Caller* caller = has_caller_key ? Current() : nullptr) caller->role = role;
}

bool IsJobsThread() {
  const Caller* caller = Caller::Current();
  return caller != nullptr && caller->role == Caller::Role::kJob;
}

bool Caller::IsDriversName(std::string_view thread_name) {
  // Such as "cuda00001400006". A job's own thread may well begin with "cuda" too.
  return thread_name == "cuda-EvtHandlr" ||
         (thread_name.size() >= 12 && thread_name.starts_with("cuda") &&
          thread_name.find_first_not_of("0123456789abcdef", 4) == std::string_view::npos);
}

void Caller::CheckName() {
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  if (IsDriversName(name.data())) role = Role::kExempt;
}

}  // namespace gpukeeper::agent
