#ifndef GPUKEEPER_CORE_BASE_BYTES_H_
#define GPUKEEPER_CORE_BASE_BYTES_H_

#include <cstdint>
#include <limits>

namespace gpukeeper {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;
inline constexpr uint64_t kTiB = 1024 * kGiB;

constexpr uint64_t SaturatingSubtract(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

constexpr uint64_t SaturatingAdd(uint64_t a, uint64_t b) {
  return a + b < a ? std::numeric_limits<uint64_t>::max() : a + b;
}

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_BASE_BYTES_H_
