#ifndef GPUKEEPER_CORE_CUDA_ADVICE_KIND_H_
#define GPUKEEPER_CORE_CUDA_ADVICE_KIND_H_

#include <cuda.h>

#include <cstdint>

namespace gpukeeper::cuda {

// The numbers are the driver's and cross the wire.
enum class Advice : uint8_t {
  kSetReadMostly = CU_MEM_ADVISE_SET_READ_MOSTLY,
  kUnsetReadMostly = CU_MEM_ADVISE_UNSET_READ_MOSTLY,
  kSetPreferredLocation = CU_MEM_ADVISE_SET_PREFERRED_LOCATION,
  kUnsetPreferredLocation = CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION,
  kSetAccessedBy = CU_MEM_ADVISE_SET_ACCESSED_BY,
  kUnsetAccessedBy = CU_MEM_ADVISE_UNSET_ACCESSED_BY,
};

constexpr bool NeedsLocation(Advice advice) {
  return advice == Advice::kSetPreferredLocation || advice == Advice::kSetAccessedBy ||
         advice == Advice::kUnsetAccessedBy;
}

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_ADVICE_KIND_H_
