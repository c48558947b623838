#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_BARRIER_FLAGS_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_BARRIER_FLAGS_H_

#include <atomic>

namespace gpukeeper::agent {

// Reasons for a CUDA call to leave the barrier's fast path, which only tests that there is none.
enum BarrierFlag : int {  // NOLINT(performance-enum-size)
  // No call has been made since LastCall was brought up to date.
  kWatchingForCall = 1,
  // The job is suspended, or about to be.
  kBarrierClosed = 2,
  // The agent is about to free a cache.
  kJobPaused = 4,
  // ProveBarrier is counting arrivals.
  kProvingBarrier = 8,
};

// An int, so that a wait on it is a plain futex.
inline std::atomic<int> barrier_flags = 0;

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_BARRIER_FLAGS_H_
