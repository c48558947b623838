#ifndef GPUKEEPER_CORE_CUDA_POOL_H_
#define GPUKEEPER_CORE_CUDA_POOL_H_

#include <cstdint>

#include "core/base/bytes.h"
#include "core/base/owned.h"
#include "core/cuda/device.h"
#include "core/cuda/pool_settings.h"

namespace gpukeeper::cuda {

// A borrowed memory pool. Its calls need no context.
class PoolRef {
 public:
  PoolRef(const Driver& driver, CUmemoryPool handle, CUdevice device)
      : driver_(&driver), handle_(handle), device_(device) {}

  CUmemoryPool handle() const { return handle_; }
  bool operator==(const PoolRef& other) const { return handle_ == other.handle_; }

  // Makes this the pool that the device's stream-ordered allocations use by default.
  Result<> MakeCurrent() const;

  // A lowered release threshold frees nothing until the next synchronize.
  Result<uint64_t> Get(PoolSetting setting) const;
  Result<> Set(PoolSetting setting, uint64_t value) const;
  Result<PoolSettings> GetSettings() const;

  Result<PoolUsage> Usage() const;
  // Lowers both peaks to the present values.
  Result<> ResetPeaks() const;

  // Gives unused memory back at once, down to `keep_bytes`. Returns the fall in reserved bytes.
  Result<uint64_t> Trim(uint64_t keep_bytes = 0) const;

 private:
  Result<uint64_t> ReadCounter(CUmemPool_attribute attribute) const;

  const Driver* driver_;
  CUmemoryPool handle_;
  CUdevice device_;
};

// Destroying the current pool makes the default one current.
using Pool = Owned<PoolRef>;

Result<PoolRef> DefaultPool(const Device& device);
Result<PoolRef> CurrentPool(const Device& device);

// The driver rounds `max_size_bytes` up to its growth step, and picks a maximum for 0.
Result<Pool> CreatePool(const Device& device, uint64_t max_size_bytes = 0);

inline constexpr uint64_t kPreparedReleaseThreshold = 512 * kMiB;

// Makes the device's primary context, and makes its default pool current, following event
// dependencies and keeping kPreparedReleaseThreshold. Returns that context. Safe to repeat.
Result<ContextRef> PrepareDevice(Device& device);

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_POOL_H_
