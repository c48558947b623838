#ifndef GPUKEEPER_CORE_CUDA_POOL_DRAIN_H_
#define GPUKEEPER_CORE_CUDA_POOL_DRAIN_H_

#include "core/cuda/context.h"
#include "core/cuda/pool.h"

namespace gpukeeper::cuda {

// Gives back what a trim cannot: frees that have completed, but whose stream nobody has waited for
// since. Waiting for another's stream could break its graph capture. So this allocates that memory
// on a stream of its own, frees it, waits there, and trims.
//
// It holds at most 64 MiB, or else what it has already given back, and only for a moment. The
// pool's peaks may rise by as much. Returns the fall in reserved bytes.
Result<uint64_t> DrainPool(const PoolRef& pool, const ContextRef& context);

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_POOL_DRAIN_H_
