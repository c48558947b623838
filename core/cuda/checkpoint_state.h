#ifndef GPUKEEPER_CORE_CUDA_CHECKPOINT_STATE_H_
#define GPUKEEPER_CORE_CUDA_CHECKPOINT_STATE_H_

#include <cstdint>

namespace gpukeeper::cuda {

// The numbers of both enums cross the wire: append, never renumber.

// In the order that a suspension takes. A resumption goes back through kLocked.
enum class CheckpointState : uint8_t { kRunning, kLocked, kCheckpointed, kFailed };

// The methods of CheckpointTarget. kGetReady is kState after cuInit, which kResume then need not
// wait for.
enum class CheckpointStep : uint8_t { kState, kGetReady, kLock, kSuspend, kResume, kAbort };

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_CHECKPOINT_STATE_H_
