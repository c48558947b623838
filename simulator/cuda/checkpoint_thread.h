#ifndef GPUKEEPER_SIMULATOR_CUDA_CHECKPOINT_THREAD_H_
#define GPUKEEPER_SIMULATOR_CUDA_CHECKPOINT_THREAD_H_

#include "simulator/node/state.h"

namespace gpukeeper::sim {

// As in the real driver, a thread of the process itself moves its memory out and back.

// Call once.
void StartCheckpointThread(ProcessState& self);

// From any process. The step has ended once `step` is kNone again.
void RequestStep(ProcessState& target, CheckpointStep step);

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_SIMULATOR_CUDA_CHECKPOINT_THREAD_H_
