#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_FAST_CHECKPOINT_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_FAST_CHECKPOINT_H_

#include "core/base/owned.h"
#include "core/gate/import_table.h"

namespace gpukeeper::agent {

// Call once. It takes the loader's lock, which a thread that is parked later may hold.
void PrepareFastCheckpoints(const ImportTable& imports);

// Speeds up the driver's checkpoint and restore while the result lives. By itself the driver maps
// one buffer in small pages, and copies through it on one thread. This gives it huge pages, and
// shares the copies among as many threads as the job's CPU limit allows.
//
// After a restore the buffer is kept for the next checkpoint, as pages that the kernel may take
// back. For one thread.
Cleanup SpeedUpCheckpoints();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_FAST_CHECKPOINT_H_
