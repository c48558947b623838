#ifndef GPUKEEPER_CORE_CUDA_POOL_DRAIN_H_
#define GPUKEEPER_CORE_CUDA_POOL_DRAIN_H_

#include <functional>
#include <optional>

#include "core/cuda/context.h"
#include "core/cuda/pool.h"

namespace gpukeeper::cuda {

// Gives back what a trim cannot: frees that have completed, but whose stream nobody has waited for
// since. Waiting for another's stream could break its graph capture. So this allocates that memory
// on a stream of its own, frees it, waits there, and trims.
//
// What it holds is out of the program's reach. So `pause_program` must keep the program from
// calling CUDA while its result lives, or else be empty, which ends the drain. It ends too once the
// program has used the pool. The pool must have no maximum size, and its peaks may rise. Returns
// the fall in reserved bytes.
Result<uint64_t> DrainPool(const PoolRef& pool, const ContextRef& context,
                           const std::function<std::optional<Cleanup>()>& pause_program);

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_POOL_DRAIN_H_
