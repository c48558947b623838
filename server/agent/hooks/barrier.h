#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_BARRIER_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_BARRIER_H_

#include <chrono>

#include "core/base/error.h"
#include "core/base/owned.h"
#include "core/cuda/driver.h"
#include "core/executor/resources.h"
#include "core/gate/import_table.h"

// The barrier holds the job's CUDA calls while it is suspended, since the driver lets some of them
// through and then crashes. Every call begins with the driver's own call to pthread_getspecific,
// and that is where a thread parks, unless it is in a guarded section.

namespace gpukeeper::agent {

// Call once. Until the barrier is closed, calls pass untouched.
void InstallBarrier(const ImportTable& imports);

// False if this driver's imports could not be rebound, so that no call can be held.
bool HasBarrier();

// Makes harmless CUDA calls, and fails with kNotSuspendable unless each reaches the barrier. For an
// exempt thread with no current context.
Result<> ProveBarrier(const cuda::Driver& driver);

// The barrier stays closed while the result lives. For one thread, which must be exempt.
Result<Cleanup> CloseBarrier();

// Once it is closed, waits until no thread can run the driver's code. Fails with kBusy.
Result<> AwaitCallsUnderWay(std::chrono::milliseconds timeout);

CudaActivity ReadActivity();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_BARRIER_H_
