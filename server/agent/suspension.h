#ifndef GPUKEEPER_SERVER_AGENT_SUSPENSION_H_
#define GPUKEEPER_SERVER_AGENT_SUSPENSION_H_

#include "core/base/owned.h"
#include "core/cuda/driver.h"
#include "core/executor/suspension_mark.h"

namespace gpukeeper::agent {

// Fails with kNotSuspendable for what only the process itself can see: managed memory, or a cgroup
// without room for `bytes` more.
Result<> CheckSuspendable(const cuda::Driver& driver, uint64_t bytes);

// The process bears the mark while the result lives. Its children do not.
Result<Cleanup> Wear(const SuspensionMark& mark);

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_SUSPENSION_H_
