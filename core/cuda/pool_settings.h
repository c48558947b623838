#ifndef GPUKEEPER_CORE_CUDA_POOL_SETTINGS_H_
#define GPUKEEPER_CORE_CUDA_POOL_SETTINGS_H_

#include <cuda.h>

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>

#include "core/base/bytes.h"
#include "core/base/settings.h"

namespace gpukeeper::cuda {

// The numbers index kPoolSettingSpecs and cross the wire: append, never renumber.
enum class PoolSetting : uint8_t {
  kReleaseThreshold,
  kReuseFollowEventDependencies,
  kReuseAllowOpportunistic,
  kReuseAllowInternalDependencies,
};

struct PoolSettingSpec {
  PoolSetting key;
  CUmemPool_attribute driver_id;
  // Also the field's name in the API.
  std::string_view name;
  // A flag is 0 or 1.
  bool is_flag = true;
};

inline constexpr std::array<PoolSettingSpec, 4> kPoolSettingSpecs = {{
    {PoolSetting::kReleaseThreshold, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, "release_threshold_bytes",
     false},
    {PoolSetting::kReuseFollowEventDependencies, CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES,
     "reuse_follow_event_dependencies"},
    {PoolSetting::kReuseAllowOpportunistic, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
     "reuse_allow_opportunistic"},
    {PoolSetting::kReuseAllowInternalDependencies,
     CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, "reuse_allow_internal_dependencies"},
}};

constexpr const PoolSettingSpec& SpecOf(PoolSetting setting) {
  return kPoolSettingSpecs.at(std::to_underlying(setting));
}

// As a release threshold.
inline constexpr uint64_t kNeverRelease = std::numeric_limits<uint64_t>::max();

using PoolSettings = Settings<PoolSetting>;

struct PoolUsage {
  // Device memory that the pool holds.
  uint64_t reserved_bytes = 0;
  uint64_t reserved_peak_bytes = 0;
  // The part of it that is allocated.
  uint64_t used_bytes = 0;
  uint64_t used_peak_bytes = 0;

  uint64_t cached_bytes() const { return SaturatingSubtract(reserved_bytes, used_bytes); }
};

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_POOL_SETTINGS_H_
