#ifndef GPUKEEPER_CORE_CUDA_LIMITS_H_
#define GPUKEEPER_CORE_CUDA_LIMITS_H_

#include <cuda.h>

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>

#include "core/base/bytes.h"
#include "core/base/settings.h"

namespace gpukeeper::cuda {

// The numbers index kLimitSpecs and cross the wire: append, never renumber.
enum class Limit : uint8_t {
  kStackSize,
  kPrintfFifoSize,
  kMallocHeapSize,
  kDeviceRuntimeSyncDepth,
  kDeviceRuntimePendingLaunchCount,
  kMaxL2FetchGranularity,
  kPersistingL2CacheSize,
};

struct LimitSpec {
  Limit key;
  CUlimit driver_id;
  // Also the field's name in the API.
  std::string_view name;
  // Larger values are refused: the driver's rounding turns the largest into 0.
  uint64_t max = kTiB;
};

inline constexpr uint64_t kMaxCount = std::numeric_limits<int32_t>::max();

inline constexpr std::array<LimitSpec, 7> kLimitSpecs = {{
    {Limit::kStackSize, CU_LIMIT_STACK_SIZE, "stack_size_bytes"},
    {Limit::kPrintfFifoSize, CU_LIMIT_PRINTF_FIFO_SIZE, "printf_fifo_size_bytes"},
    {Limit::kMallocHeapSize, CU_LIMIT_MALLOC_HEAP_SIZE, "malloc_heap_size_bytes"},
    {Limit::kDeviceRuntimeSyncDepth, CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH, "device_runtime_sync_depth",
     kMaxCount},
    {Limit::kDeviceRuntimePendingLaunchCount, CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT,
     "device_runtime_pending_launch_count", kMaxCount},
    {Limit::kMaxL2FetchGranularity, CU_LIMIT_MAX_L2_FETCH_GRANULARITY,
     "max_l2_fetch_granularity_bytes"},
    {Limit::kPersistingL2CacheSize, CU_LIMIT_PERSISTING_L2_CACHE_SIZE,
     "persisting_l2_cache_size_bytes"},
}};

constexpr const LimitSpec& SpecOf(Limit limit) { return kLimitSpecs.at(std::to_underlying(limit)); }

using Limits = Settings<Limit>;

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_LIMITS_H_
