#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_PAUSE_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_PAUSE_H_

#include <cstdint>

namespace gpukeeper::agent {

// Keeps the job from giving the GPU new work, while the thread that owns this frees memory. The
// job's CUDA calls wait at the barrier. There is at most one at a time.
//
// A waiting thread may hold the GIL or an allocator's lock, which the owner needs. So while the
// owner is blocked outside the driver, a thread that may hold one is let through a call at a time.
class Pause {
 public:
  // `holds_gil` says that of the thread that calls it.
  explicit Pause(int (*holds_gil)());
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause();

  // While it is strict, no call is let through. For an owner that sleeps of its own accord.
  static void SetStrict(bool strict);
  // Says that the owner has had all the locks that it needs since the pause was last strict. So the
  // threads that were waiting then hold none, and can stay where they are.
  static void NoteLocksTaken();
  static uint64_t CallsLetThrough();
  // Whether a thread of the job is in one of the driver's guarded sections.
  static bool HasCallUnderWay();
};

// For a thread of the job that has reached the barrier.
void WaitWhilePaused();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_PAUSE_H_
