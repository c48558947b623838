#ifndef GPUKEEPER_TESTS_SIM_NODE_NODE_H_
#define GPUKEEPER_TESTS_SIM_NODE_NODE_H_

#include <expected>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/sim/node/state.h"

namespace gpukeeper::sim {

// Names the folder of the node that a program runs on.
inline constexpr const char* kNodeVariable = "GPUKEEPER_SIM_DIR";
inline constexpr const char* kModelName = "NVIDIA H200 (simulated)";

struct ProcessUse {
  int pid;
  uint64_t bytes;
  bool has_context;
  ProcessKind kind;
};

// A process's view of a simulated node. GPUs go by NVML's index.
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

  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  // The const methods are thread-safe.
  const NodeConfig& config() const { return state_->config; }
  uint64_t pid_namespace() const { return state_->pid_namespace; }
  std::atomic<DriverFault>& driver_fault() const { return state_->driver_fault; }
  std::atomic<GpuFault>& fault(int gpu) const { return state_->gpus.at(gpu).fault; }
  const std::array<uint8_t, 16>& uuid(int gpu) const { return state_->gpus.at(gpu).uuid; }
  std::string UuidText(int gpu) const;
  static unsigned PciBus(int gpu) { return 0x1a + 8 * gpu; }

  std::vector<ProcessUse> Processes(int gpu) const;
  uint64_t UsedBytes(int gpu) const;
  uint64_t FreeBytes(int gpu) const;

  // Blocks while the GPU hangs, and returns its fault.
  GpuFault AwaitGpu(int gpu) const;

  // Enters this process in the node, as the methods below need. False if the node is full.
  bool Join();
  // False if that much is not free.
  bool Take(int gpu, uint64_t bytes);
  void Give(int gpu, uint64_t bytes);
  // False if the GPU's compute mode forbids it.
  bool AddContext(int gpu);
  void RemoveContext(int gpu);

 private:
  Node(std::filesystem::path folder, int file, NodeState* state)
      : folder_(std::move(folder)), file_(file), state_(state) {}

  bool IsLive(int slot) const;
  std::filesystem::path PidFile(int slot) const;
  int PidOf(int slot) const;
  ProcessState& self() { return state_->processes.at(*slot_); }

  std::filesystem::path folder_;
  int file_;
  NodeState* state_;
  std::optional<int> slot_;
};

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_TESTS_SIM_NODE_NODE_H_
