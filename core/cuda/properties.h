#ifndef GPUKEEPER_CORE_CUDA_PROPERTIES_H_
#define GPUKEEPER_CORE_CUDA_PROPERTIES_H_

#include <cstdint>
#include <string>

namespace gpukeeper::cuda {

// What CUDA says of a device that never changes.
struct DeviceProperties {
  std::string name;
  // As NVML prints it. Match devices by this: the two libraries number them differently.
  std::string uuid;
  uint64_t total_bytes = 0;
  int compute_capability_major = 0;
  int compute_capability_minor = 0;
  int multiprocessor_count = 0;
  int max_threads_per_multiprocessor = 0;
  int max_threads_per_block = 0;
  int warp_size = 0;
  uint64_t l2_cache_bytes = 0;
  uint64_t max_persisting_l2_cache_bytes = 0;
  bool supports_pools = false;
  // Managed memory with advice, prefetch and access from the host at any time.
  bool supports_managed_memory = false;
};

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_PROPERTIES_H_
