#ifndef GPUKEEPER_SERVER_AGENT_QUIET_THREAD_H_
#define GPUKEEPER_SERVER_AGENT_QUIET_THREAD_H_

#include <functional>
#include <string_view>

#include "core/base/owned.h"

namespace gpukeeper::agent {

// While the result lives, the calling thread takes no signal, and nor do those that it starts.
Cleanup BlockSignals();

// Starts a detached thread that takes no signal, and whose exceptions end nothing but itself.
// False if the process can have no more threads.
bool StartQuietThread(std::move_only_function<void()> body);

// Prints a line on the job's standard error, from a thread that no full or closed pipe can harm.
void TellUser(std::string_view message);

// Prints only if $GPUKEEPER_AGENT_LOG is set. For the agent's own threads.
void Log(std::string_view message);

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_QUIET_THREAD_H_
