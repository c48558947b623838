#ifndef GPUKEEPER_CORE_NVML_READINGS_H_
#define GPUKEEPER_CORE_NVML_READINGS_H_

#include <cstdint>
#include <optional>
#include <string>

namespace gpukeeper::nvml {

struct DriverInfo {
  // Such as "580.178.04".
  std::string version;
  // The newest CUDA version that it supports, 13000 for 13.0. Absent where CUDA is not installed.
  std::optional<int> cuda_version;
  unsigned device_count = 0;
};

struct Identity {
  std::string uuid;
  std::string model;
  // As nvidia-smi prints it: "00000000:3B:00.0". Empty if the GPU has none.
  std::string pci_address;
};

// total = free + used + driver_reserved.
struct Memory {
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t used_bytes = 0;
  uint64_t driver_reserved_bytes = 0;
};

enum class ComputeMode { kShared, kExclusiveProcess, kProhibited };

}  // namespace gpukeeper::nvml

#endif  // GPUKEEPER_CORE_NVML_READINGS_H_
