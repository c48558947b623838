#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_GATE_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_GATE_H_

#include "core/base/error.h"
#include "core/base/owned.h"
#include "core/gate/import_table.h"

// The gate sees the driver's requests to the kernel. It counts the process's device memory, refuses
// what is past its limit, and releases its lease's hold as it allocates. It has the daemon make
// room for an allocation that finds none. Where a lease's memory or a restore's has been taken, it
// repeats the request until there is room. It also sees whether the process has ever shared memory
// with another.

namespace gpukeeper::agent {

// Call once.
void InstallGate(const ImportTable& imports);

// False if this driver's imports could not be rebound.
bool HasGate();

// Call before each checkpoint, whose own requests must not wait for room.
void OnSuspensionBegun();

// Call once the process runs again, or its suspension has been called off.
void OnSuspensionEnded();
// For a checkpoint that is about to begin. The end of the suspension takes it again.
void ReleaseSpareMemory();
// While the result lives, the agent's own threads can allocate the little that a reclaim needs.
Cleanup MakeRoomToReclaim();

// For a process that has a context. Fails with kNotSuspendable if it has exported or imported
// memory, or if the gate has not seen it allocate and so might have missed that too.
Result<> CheckSharesNoMemory();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_GATE_H_
