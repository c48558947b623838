#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_HOOKS_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_HOOKS_H_

#include "core/gate/import_table.h"

namespace gpukeeper::agent {

// Puts the barrier and the gate in place. Call once, on the thread that runs cuInit.
void InstallHooks();

// Only once the hooks are in place.
const ImportTable& HookedDriver();

// A child has the hooks but none of the agent's threads, and cannot use CUDA. It makes a system
// call.
bool IsForkedChild();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_HOOKS_H_
