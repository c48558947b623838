#ifndef GPUKEEPER_CORE_NVML_READINGS_H_
#define GPUKEEPER_CORE_NVML_READINGS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>

namespace gpukeeper::nvml {

// The kernel gives its first pid namespace this inode.
inline constexpr uint64_t kHostPidNamespace = 0xEFFFFFFC;

struct DriverInfo {
  // Such as "580.178.04".
  std::string version;
  // The newest CUDA version that it supports, 13000 for 13.0. Absent where CUDA is not installed.
  std::optional<int> cuda_version;
  unsigned device_count = 0;
  // The inode of the pid namespace in which its process ids hold.
  uint64_t pid_namespace = kHostPidNamespace;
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

enum class ProcessKind { kCompute, kGraphics, kMps };

// What one process has on one GPU.
struct ProcessUse {
  std::set<ProcessKind> kinds;
  // Absent where the driver does not know.
  std::optional<uint64_t> bytes;
};
// By pid.
using Processes = std::map<int, ProcessUse>;

enum class ComputeMode { kShared, kExclusiveProcess, kProhibited };

}  // namespace gpukeeper::nvml

#endif  // GPUKEEPER_CORE_NVML_READINGS_H_
