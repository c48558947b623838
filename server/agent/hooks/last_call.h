#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_LAST_CALL_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_LAST_CALL_H_

#include <chrono>

namespace gpukeeper::agent {

// The time of the job's last CUDA call. Reading a clock in each call would slow a loop of tiny
// kernels by 1%. So a call only clears a flag, and a thread of the agent's sets it again and reads
// the clock. That thread sleeps for as long as the job is idle.

// Call once.
void StartWatchingForCalls();

// For the job's own threads.
void NoteCall();

// No call has begun since. It is late by up to 10 ms, or as long as the agent's thread cannot run.
std::chrono::steady_clock::time_point LastCall();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_LAST_CALL_H_
