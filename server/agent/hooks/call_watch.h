#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_CALL_WATCH_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_CALL_WATCH_H_

#include <cstdint>
#include <ctime>
#include <optional>

#include "core/base/owned.h"
#include "server/agent/hooks/caller.h"

namespace gpukeeper::agent {

// Finds out when one thread is outside the driver. No hook marks the end of a CUDA call, so it
// takes one of these as proof, each seen after the barrier closed:
//
// - The thread has ended, or is parked at the barrier. That can also be in the middle of a call, at
//   a point where it holds none of the driver's locks.
// - It sleeps in the kernel, and is in no guarded section. The driver sleeps only in those.
// - A signal finds it running the job's own code. A timer on the thread's CPU clock sends that, so
//   that no system call of a sleeping thread is interrupted.
//
// From then on, the closed barrier keeps it out.
class CallWatch {
 public:
  explicit CallWatch(Caller& caller);

  // Looks once. False may mean only that there is no proof yet.
  bool IsOutside();
  pid_t thread_id() const { return thread_id_; }

 private:
  void StartSampling(uint64_t blocked_signals);

  Caller* caller_;
  pid_t thread_id_;
  int times_running_ = 0;
  std::optional<Cleanup> timer_;
};

// False if the thread is running, or is in a guarded section. It allocates no memory.
bool MaySleepOutsideDriver(const Caller& caller);

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_CALL_WATCH_H_
