#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_GATE_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_GATE_H_

#include "core/base/error.h"
#include "server/agent/hooks/import_table.h"

// The gate sees the driver's requests to the kernel. From them it knows whether the process has
// ever shared GPU memory with another. And where a restore finds the GPU full, which would lose the
// process, the gate repeats the request until there is room.

namespace gpukeeper::agent {

// Call once.
void InstallGate(const ImportTable& imports);

// Call before each checkpoint, whose own requests must not wait for room.
void ResetRestoreWait();

// For a process that has a context. Fails with kNotSuspendable if it has exported or imported
// memory, or if the gate has not seen it allocate and so might have missed that too.
Result<> CheckSharesNoMemory();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_GATE_H_
