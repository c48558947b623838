#ifndef GPUKEEPER_SIMULATOR_NODE_STATE_H_
#define GPUKEEPER_SIMULATOR_NODE_STATE_H_

#include <array>
#include <atomic>
#include <cstdint>

namespace gpukeeper::sim {

inline constexpr uint64_t kMiB = 1 << 20;
inline constexpr uint64_t kGiB = 1 << 30;
inline constexpr int kMaxGpus = 16;
inline constexpr int kMaxMigInstances = 7;
// A GPU's number is its device number. Its MIG instances follow in steps of kMaxGpus.
inline constexpr int kMaxDevices = kMaxGpus * (1 + kMaxMigInstances);
inline constexpr int kMaxProcesses = 1024;
inline constexpr int kMaxHolds = 4096;
inline constexpr int kMaxPieces = 65536;

// What an H200 keeps for itself, on top of the memory that can be allocated.
inline constexpr uint64_t kDriverReservedBytes = 644939776;

// docs/simulator.md says what each does.
enum class GpuFault : uint32_t {
  kNone,
  kLost,
  kHang,
  kExclusive,
  kProhibited,
  kEcc,
  kMissing,
  kUnknownError,
  kCorrupt,
  kHot,
  kRemapPending,
  kRemapFailed,
  kNeedsReset,
  kSharedMemory,
  kForbidden,
  kCheckpointDenied,
  kCheckpointFails,
  kCheckpointBreaks,
  kCheckpointStalls,
  kCallsStall,
  kFabricPending,
  kFabricFailed,
  kKernelsWait,
  kUnknownLayouts,
};
enum class DriverFault : uint32_t { kNone, kNotLoaded, kMismatch, kDenied };
enum class NvLinks : uint32_t { kSwitch, kPairs, kNone };
// Which of NVML's lists has it. A graphics process is in the compute list too.
enum class ProcessKind : uint32_t { kCompute, kGraphics, kMps };

// What a process's checkpoint thread is to do.
enum class CheckpointStep : uint32_t { kNone, kCheckpoint, kRestore };
// As CUprocessState. In the last two, a process has no context on a GPU.
enum class Phase : uint32_t { kRunning, kLocked, kCheckpointed, kFailed };

struct GpuState {
  std::array<uint8_t, 16> uuid;
  std::atomic<GpuFault> fault;
  // 0 unless it is split by MIG.
  std::atomic<int32_t> mig_instances;
  // NVML's number for the recovery that the driver asks for.
  std::atomic<uint32_t> recovery_action;
  // Unless it is 0, the CUDA error that each context gets for good.
  std::atomic<uint32_t> sticky_error;
  // What each call takes, and each list of processes besides.
  std::atomic<uint32_t> latency_ms;
  std::atomic<uint32_t> list_latency_ms;
  // How many checkpoints and restores have met the fault kCheckpointStalls.
  std::atomic<uint64_t> stalled_steps;
  // Steps that have been passed on to their process.
  std::atomic<uint64_t> begun_steps;
  // How many lists of its processes have been read.
  std::atomic<uint64_t> process_lists;
  // How many there have been, and a ring of the last ones.
  std::atomic<uint64_t> xid_count;
  std::array<std::atomic<uint32_t>, 4096> xids;
};

struct ProcessState {
  // In its own pid namespace.
  std::atomic<int32_t> pid;
  std::atomic<uint64_t> pid_namespace;
  std::atomic<ProcessKind> kind;
  std::atomic<Phase> phase;
  std::atomic<CheckpointStep> step;
  std::array<std::atomic<uint64_t>, kMaxDevices> bytes;
  std::array<std::atomic<uint32_t>, kMaxDevices> contexts;
};

// A descriptor to which memory has been exported.
struct HoldState {
  std::atomic<bool> has_been_used;
  std::atomic<int32_t> gpu;
  // 0 until the first export.
  std::atomic<uint32_t> slot_count;
  std::atomic<uint64_t> bytes;
};

// The memory in one slot of a hold.
struct PieceState {
  uint16_t hold;
  uint16_t slot;
  uint64_t bytes;
};

// What is fixed when a node is created.
struct NodeConfig {
  int gpu_count = 1;
  // For each GPU, what can be allocated.
  uint64_t memory_bytes = 0;
  // The driver's branch, such as 580, and the CUDA version that it supports.
  int driver_branch = 580;
  int cuda_version = 13000;
  // CUDA then numbers the GPUs in the opposite order to NVML.
  bool reverse_cuda_order = false;
  NvLinks nvlinks = NvLinks::kSwitch;
  unsigned nvlink_count = 18;
};

// The file that every process on a node maps.
struct NodeState {
  // Its last byte is the layout's version.
  static constexpr std::array<char, 8> kMagic = {'G', 'K', 'N', 'O', 'D', 'E', 0, 7};

  std::array<char, 8> magic;
  NodeConfig config;
  // That of its creator, which stands for the host's.
  uint64_t pid_namespace;
  std::atomic<DriverFault> driver_fault;
  std::array<GpuState, kMaxGpus> gpus;
  std::array<ProcessState, kMaxProcesses> processes;
  std::array<HoldState, kMaxHolds> holds;
  // Only under a Decision.
  uint32_t piece_count;
  std::array<PieceState, kMaxPieces> pieces;
};

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_SIMULATOR_NODE_STATE_H_
