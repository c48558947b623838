#ifndef GPUKEEPER_CORE_CUDA_ALLOCATION_H_
#define GPUKEEPER_CORE_CUDA_ALLOCATION_H_

#include <optional>
#include <vector>

#include "core/cuda/device_span.h"
#include "core/cuda/driver.h"

namespace gpukeeper::cuda {

// Memory that some part of this process has allocated, and may free at any time.
struct Allocation {
  DeviceBytes bytes;
  // The driver never gives it to another allocation of the process.
  uint64_t id;
  int ordinal;
  bool managed;
};

// Neither needs a context.

// The allocation that holds `address`, if any.
Result<std::optional<Allocation>> FindAllocation(const Driver& driver, CUdeviceptr address);
Result<std::vector<Allocation>> ListManagedAllocations(const Driver& driver);

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_ALLOCATION_H_
