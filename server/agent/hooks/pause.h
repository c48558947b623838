#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_PAUSE_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_PAUSE_H_

#include <chrono>
#include <cstdint>
#include <memory>

namespace gpukeeper::agent {

// Keeps the job from calling CUDA, while the thread that owns this frees memory. The job's calls
// wait at the barrier.
//
// A waiting thread may hold the GIL or an allocator's lock, which the owner needs. So the owner can
// open the pause: while it is blocked outside the driver, a thread that may hold such a lock is
// then let through a call at a time.
class Pause {
 public:
  // Null if there is one already. `holds_gil` says that of the thread that calls it. It is needed
  // only if the pause will be opened.
  static std::unique_ptr<Pause> Begin(int (*holds_gil)() = nullptr);
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause();

  // A pause begins closed. If it stays so for seconds, calls are let through all the same.
  static void SetOpen(bool open);
  // Says that the owner has had all the locks that it needs since the pause was last closed. So the
  // threads that were waiting then hold none, and can stay where they are.
  static void NoteLocksTaken();
  static uint64_t CallsLetThrough();
  // For a closed pause. Waits until no other thread is at the start of a CUDA call, or in one of
  // the driver's guarded sections. False if that was not seen by the deadline.
  static bool AwaitQuiet(std::chrono::steady_clock::time_point deadline);

 private:
  Pause() = default;

  uint64_t waits_before_ = 0;
};

// For a thread that has reached the barrier.
void WaitWhilePaused();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_PAUSE_H_
