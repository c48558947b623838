#ifndef GPUKEEPER_CORE_NVML_READINGS_H_
#define GPUKEEPER_CORE_NVML_READINGS_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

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

// Where NVML has a device.
struct Position {
  // As nvidia-smi shows it.
  unsigned index = 0;
  // For a MIG instance of that GPU: its slot, and the UUID that must still be there.
  std::optional<unsigned> slot;
  std::string uuid;
};

inline bool IsMigUuid(std::string_view uuid) { return uuid.starts_with("MIG-"); }

struct Identity {
  std::string uuid;
  std::string model;
  // As nvidia-smi prints it: "00000000:3B:00.0". Empty if the GPU has none.
  std::string pci_address;

  bool operator==(const Identity&) const = default;
};

struct MigInstance {
  Identity identity;
  unsigned slot = 0;
  unsigned gpu_instance_id = 0;
  unsigned compute_instance_id = 0;

  bool operator==(const MigInstance&) const = default;
};

struct MigLayout {
  bool supported = false;
  bool enabled = false;
  std::vector<MigInstance> instances;
};

// total = free + used + driver_reserved.
struct Memory {
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t used_bytes = 0;
  uint64_t driver_reserved_bytes = 0;

  bool operator==(const Memory&) const = default;
};

enum class ProcessKind { kCompute, kGraphics, kMps };

// What one process has on one GPU.
struct ProcessUse {
  std::set<ProcessKind> kinds;
  // Absent where the driver does not know.
  std::optional<uint64_t> bytes;

  bool operator==(const ProcessUse&) const = default;
};
// By pid.
using Processes = std::map<int, ProcessUse>;

enum class ComputeMode { kShared, kExclusiveProcess, kProhibited };

// In the order of NVML's bits.
enum class Throttle {
  kIdle,
  kApplicationClocks,
  kPowerCap,
  kHardwareSlowdown,
  kSyncBoost,
  kSoftwareThermal,
  kHardwareThermal,
  kPowerBrake,
  kDisplayClocks,
};

struct EccErrors {
  uint64_t corrected = 0;
  uint64_t uncorrected = 0;

  bool operator==(const EccErrors&) const = default;
};

struct RemappedRows {
  unsigned correctable = 0;
  unsigned uncorrectable = 0;
  bool pending = false;
  bool failed = false;

  bool operator==(const RemappedRows&) const = default;
};

// What the driver says that a GPU needs.
enum class Recovery { kNone, kResetGpu, kRebootNode, kRecoverImex, kUnknown };

// How far a GPU is with joining the fabric of its NVSwitches.
enum class Fabric { kPending, kJoined, kFailed };

// Here and in Hardware, what the GPU does not give is absent. device.proto explains the fields.
struct Telemetry {
  std::optional<unsigned> utilization_percent;
  std::optional<unsigned> memory_utilization_percent;
  std::optional<unsigned> temperature_celsius;
  std::optional<unsigned> power_milliwatts;
  std::optional<unsigned> power_limit_milliwatts;
  std::optional<unsigned> sm_clock_mhz;
  std::optional<unsigned> memory_clock_mhz;
  std::optional<std::set<Throttle>> throttling;
  std::optional<unsigned> pcie_generation;
  std::optional<unsigned> pcie_lanes;
  std::optional<EccErrors> volatile_ecc_errors;
  std::optional<EccErrors> lifetime_ecc_errors;
  std::optional<RemappedRows> remapped_rows;
  std::optional<Recovery> recovery;
  std::optional<Fabric> fabric;

  bool operator==(const Telemetry&) const = default;
};

// Those that are up.
struct NvLinks {
  unsigned count = 0;
  unsigned to_switches = 0;
  // By the PCI address of the GPU at the other end.
  std::map<std::string, unsigned> to_gpus;

  bool operator==(const NvLinks&) const = default;
};

struct Hardware {
  // "9.0".
  std::optional<std::string> compute_capability;
  std::optional<unsigned> numa_node;
  std::optional<unsigned> max_pcie_generation;
  std::optional<unsigned> max_pcie_lanes;
  std::optional<unsigned> max_sm_clock_mhz;
  std::optional<unsigned> max_memory_clock_mhz;
  std::optional<bool> ecc_enabled;
  std::optional<NvLinks> nvlinks;

  bool operator==(const Hardware&) const = default;
};

// What two GPUs have in common on PCIe, nearest first.
enum class PciPath { kSameBoard, kOneSwitch, kSeveralSwitches, kHostBridge, kNumaNode, kSystem };

// An error that the driver has reported of a GPU.
struct Xid {
  unsigned number = 0;
  std::optional<unsigned> gpu_instance_id;
};

}  // namespace gpukeeper::nvml

#endif  // GPUKEEPER_CORE_NVML_READINGS_H_
