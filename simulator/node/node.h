#ifndef GPUKEEPER_SIMULATOR_NODE_NODE_H_
#define GPUKEEPER_SIMULATOR_NODE_NODE_H_

#include <expected>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/format.h"
#include "simulator/node/state.h"

namespace gpukeeper::sim {

// Names the folder of the node that a program runs on.
inline constexpr const char* kNodeVariable = "GPUKEEPER_SIM_DIR";

struct ProcessUse {
  int pid;
  uint64_t bytes;
  bool has_context;
  ProcessKind kind;
};

// A process's view of a simulated node. A `gpu` is a device number, so it may be a MIG instance.
//
// A process that uses memory locks one byte of the state file. The kernel drops that lock however
// the process ends, and its memory is free from that moment.
class Node {
 public:
  static std::expected<void, std::string> Create(const std::filesystem::path& folder,
                                                 const NodeConfig& config);
  static std::expected<std::unique_ptr<Node>, std::string> Open(
      const std::filesystem::path& folder);
  // Null unless kNodeVariable names a node.
  static std::unique_ptr<Node> FromEnvironment();
  // False if $GPUKEEPER_SIM_GPUS confines this process to other GPUs, as a device cgroup would.
  static bool IsReachable(int gpu);

  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  // The const methods are thread-safe.
  const NodeConfig& config() const { return state_->config; }
  uint64_t pid_namespace() const { return state_->pid_namespace; }
  std::atomic<DriverFault>& driver_fault() const { return state_->driver_fault; }
  static int ParentOf(int gpu) { return gpu % kMaxGpus; }
  static int InstanceOf(int gpu, int slot) { return gpu + kMaxGpus * (slot + 1); }
  static int SlotOf(int instance) { return instance / kMaxGpus - 1; }
  static bool IsInstance(int gpu) { return gpu >= kMaxGpus; }
  // An instance has its parent's.
  GpuState& state(int gpu) const { return state_->gpus.at(ParentOf(gpu)); }
  std::atomic<GpuFault>& fault(int gpu) const { return state(gpu).fault; }
  bool IsOffTheBus(int gpu) const {
    return fault(gpu) == GpuFault::kLost || fault(gpu) == GpuFault::kMissing;
  }
  std::array<uint8_t, 16> uuid(int gpu) const;
  std::string UuidText(int gpu) const;
  static std::string Model(int gpu) {
    return IsInstance(gpu) ? "NVIDIA H200 MIG 1g (simulated)" : "NVIDIA H200 (simulated)";
  }
  static unsigned PciBus(int gpu) { return 0x1a + 8 * ParentOf(gpu); }

  std::vector<ProcessUse> Processes(int gpu) const;
  uint64_t MemoryBytes(int gpu) const;
  uint64_t UsedBytes(int gpu) const;
  uint64_t FreeBytes(int gpu) const;

  // Blocks for the GPU's latency and while it hangs, and returns its fault. One that is missing
  // counts as lost.
  GpuFault AwaitGpu(int gpu) const;
  void RaiseXid(int gpu, uint32_t xid) const;
  // Also lets everyone, root included, reach the files in the device folder or not.
  std::expected<void, std::string> SetDriverFault(DriverFault fault) const;
  // Stands for /dev.
  static std::filesystem::path DeviceFolder(const std::filesystem::path& folder) {
    return folder / "dev";
  }

  // A descriptor that keeps what is exported to it taken, until its last copy is closed. -1 if
  // there are too many. It is not thread-safe.
  int OpenHold(int gpu) const;
  // Null unless that process has initialized CUDA.
  ProcessState* FindProcess(int pid) const;

  // Enters this process in the node, as the methods below need. False if the node is full.
  bool Join();
  ProcessState& self() { return state_->processes.at(*slot_); }
  // False if that much is not free.
  bool Take(int gpu, uint64_t bytes);
  void Give(int gpu, uint64_t bytes);
  // Moves memory of this process's into a hold's slots, and frees what those had. False if the
  // descriptor is no hold on that GPU, or lacks the slots.
  bool Export(int hold, int gpu, size_t slot_count, size_t first_slot,
              std::span<const uint64_t> bytes);
  // False if the GPU's compute mode forbids it.
  bool AddContext(int gpu);
  void RemoveContext(int gpu);
  // Blocks while this process is locked or checkpointed. False if it has failed.
  bool AwaitUnlocked() const;
  bool IsCheckpointed() const { return state_->processes.at(*slot_).phase == Phase::kCheckpointed; }

 private:
  Node(std::filesystem::path folder, int file, NodeState* state)
      : folder_(std::move(folder)), file_(file), state_(state) {}

  bool IsLive(int slot) const;
  uint64_t HeldBytes(int gpu) const;
  std::filesystem::path PidFile(int slot) const;
  int PidOf(int slot) const;

  std::filesystem::path folder_;
  int file_;
  NodeState* state_;
  std::optional<int> slot_;
};

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_SIMULATOR_NODE_NODE_H_
