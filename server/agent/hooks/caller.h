#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_CALLER_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_CALLER_H_

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <string_view>
#include <vector>

namespace gpukeeper::agent {

// What the hooks know of one thread that has run the driver's code. Only that thread writes it.
// Records are reused and never freed, so any thread may read one at any time.
struct alignas(64) Caller {
  enum class Role : uint8_t {
    kJob,
    // An agent's thread that runs the job's code. It waits at the barrier, but its calls are not
    // the job's.
    kTimedTask,
    // The driver's own threads, which do the checkpoint, and the agent's that opens the barrier.
    kExempt,
  };

  // Call once, before the functions below. False if the process has no thread-specific key left.
  static bool Prepare();
  // The calling thread's. Null if there is no memory for one, after which AllKnown is false.
  static Caller* Current();
  // The same in a few instructions, but null for a new thread and for one whose slot is taken.
  static Caller* Cached() {
    const void* thread = __builtin_thread_pointer();
    Caller& slot = SlotOf(thread);
    return slot.cached_for.load(std::memory_order_relaxed) == thread ? &slot : nullptr;
  }
  // The record that a thread takes if it is free, by a hash of its thread pointer. This stands in
  // for thread_local, which in a loaded library is slow or else can keep it from loading.
  static Caller& SlotOf(const void* thread) {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    return slots_[reinterpret_cast<uintptr_t>(thread) * kGoldenRatio >> (64 - kSlotBits)];
  }
  static std::vector<Caller*> All();
  static bool AllKnown();
  // Does nothing before Prepare has succeeded.
  static void SetRole(Role role);

  // A guarded section is a lock that the driver holds, or a call by it that can sleep.
  void EnterSection() { Store(Load() + kOneEntered + 1); }
  // A lock may have been taken before the hooks were in place.
  void LeaveSection() {
    if (InSection(Load())) Store(Load() - 1);
  }
  static bool InSection(uint64_t sections) { return sections % kOneEntered != 0; }

  // For the driver's threads that started before the agent did. Later ones are seen to start.
  static bool IsDriversName(std::string_view thread_name);
  // Makes the calling thread exempt if it has such a name.
  void CheckName();

  // 0 while the record is free.
  std::atomic<pid_t> thread_id = 0;
  std::atomic<clockid_t> cpu_clock = 0;
  std::atomic<Role> role = Role::kJob;
  std::atomic<bool> parked = false;
  // The low half counts the sections that it is in, and the high half all that it has entered.
  std::atomic<uint64_t> sections = 0;
  // How often it has taken the barrier's slow path.
  uint64_t arrivals = 0;
  // Where a sampling signal last found it outside any section.
  std::atomic<uintptr_t> sampled_address = 0;
  int destructor_rounds = 0;
  // In a slot, its thread's pointer until that begins to exit.
  std::atomic<const void*> cached_for = nullptr;
  // Records outside the slots form a list.
  Caller* next = nullptr;

 private:
  static constexpr uint64_t kOneEntered = uint64_t{1} << 32;

  static constexpr int kSlotBits = 8;
  static std::array<Caller, 1 << kSlotBits> slots_;

  uint64_t Load() const { return sections.load(std::memory_order_relaxed); }
  void Store(uint64_t value) { sections.store(value, std::memory_order_release); }
};

// Whether the calling thread is the job's own, and neither the driver's nor the agent's.
bool IsJobsThread();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_CALLER_H_
