#ifndef GPUKEEPER_CORE_CUDA_BUFFER_H_
#define GPUKEEPER_CORE_CUDA_BUFFER_H_

#include <cstddef>

#include "core/base/owned.h"
#include "core/cuda/device_span.h"
#include "core/cuda/pool.h"
#include "core/cuda/stream.h"

namespace gpukeeper::cuda {

// Uninitialized memory, freed with this object. `buffer.As<float>()` views it as a type.
using Buffer = Owned<DeviceBytes>;

Result<Buffer> AllocatePlain(const ContextRef& context, size_t bytes);

// Allocated and freed in stream order, so the stream must outlive the buffer.
Result<Buffer> AllocateFromPool(const PoolRef& pool, const StreamRef& stream, size_t bytes);

// Takes no device memory until it is used there. Using more than is free can hang the GPU.
Result<Buffer> AllocateManaged(const ContextRef& context, size_t bytes);

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_BUFFER_H_
