#ifndef GPUKEEPER_CORE_EXECUTOR_HOLD_MAKER_H_
#define GPUKEEPER_CORE_EXECUTOR_HOLD_MAKER_H_

#include <cstdint>

#include "core/base/error.h"
#include "core/cuda/device.h"

namespace gpukeeper {

// Carries out a worker's Hold call, which protocol.fbs describes. For one thread.
Result<> UpdateHold(const cuda::Device& device, bool may_use_pieces, uint64_t most_bytes);

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_HOLD_MAKER_H_
