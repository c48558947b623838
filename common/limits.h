#ifndef GPUKEEPER_COMMON_LIMITS_H_
#define GPUKEEPER_COMMON_LIMITS_H_

#include <cstddef>
#include <cstdint>

namespace gpukeeper {

// The most leases, and so GPUs, in one BatchCreateLeases.
inline constexpr uint32_t kLargestBatch = 32;

// The length of a lease's token, in hexadecimal.
inline constexpr size_t kTokenDigits = 32;

// A lease's priority is from the negative of this up to it.
inline constexpr int32_t kMaxPriority = 1000;

}  // namespace gpukeeper

#endif  // GPUKEEPER_COMMON_LIMITS_H_
