#include "simulator/node/node.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <format>
#include <fstream>
#include <random>
#include <thread>

#include "simulator/node/decision.h"

namespace gpukeeper::sim {
namespace {

uint64_t OwnPidNamespace() {
  struct stat status{};
  return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

ProcessKind OwnKind() {
  const char* variable = secure_getenv("GPUKEEPER_SIM_KIND");
  const std::string_view kind = variable != nullptr ? variable : "";
  if (kind == "graphics") return ProcessKind::kGraphics;
  return kind == "mps" ? ProcessKind::kMps : ProcessKind::kCompute;
}

std::unexpected<std::string> SystemError(std::string_view attempt,
                                         const std::filesystem::path& path) {
  return std::unexpected(std::format("could not {} {}: {}", attempt, path.native(),
                                     std::generic_category().message(errno)));
}

std::expected<void, std::string> LinkDeviceFile(const std::filesystem::path& node, bool denied) {
  const std::filesystem::path folder = Node::DeviceFolder(node);
  const std::filesystem::path link = folder / std::format(".{}", getpid());
  mkdir(folder.c_str(), ACCESSPERMS);
  // Not even root may write a read-only sysctl.
  if (symlink(denied ? "/proc/sys/kernel/osrelease" : "/dev/null", link.c_str()) != 0 ||
      rename(link.c_str(), (folder / "nvidiactl").c_str()) != 0) {
    return SystemError("link", link);
  }
  return {};
}

}  // namespace

std::expected<void, std::string> Node::Create(const std::filesystem::path& folder,
                                              const NodeConfig& config) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error)
    return std::unexpected(
        std::format("could not create {}: {}", folder.native(), error.message()));
  const std::filesystem::path path = folder / kStateFile;
  if (std::filesystem::exists(path, error)) {
    return std::unexpected(
        std::format("{} already holds a node; remove it, or pick another folder", folder.native()));
  }

  const auto state = std::make_unique<NodeState>();
  state->magic = NodeState::kMagic;
  state->config = config;
  state->pid_namespace = OwnPidNamespace();
  std::random_device random;
  for (GpuState& gpu : state->gpus) std::ranges::generate(gpu.uuid, std::ref(random));
  std::ofstream file(path, std::ios::binary | std::ios::noreplace);
  if (!file.write(reinterpret_cast<const char*>(state.get()), sizeof(NodeState)).flush()) {
    return SystemError("write", path);
  }
  return LinkDeviceFile(folder, /*denied=*/false);
}

std::expected<std::unique_ptr<Node>, std::string> Node::Open(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kStateFile;
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0 && errno == ENOENT) {
    return std::unexpected(
        std::format("{} holds no node; make one with 'gpukeeper-sim create'", folder.native()));
  }
  if (file < 0) return SystemError("open", path);

  void* mapped = lseek(file, 0, SEEK_END) == sizeof(NodeState)
                     ? mmap(nullptr, sizeof(NodeState), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  std::unique_ptr<Node> node(
      new Node(folder, file, mapped == MAP_FAILED ? nullptr : static_cast<NodeState*>(mapped)));
  if (node->state_ == nullptr || node->state_->magic != NodeState::kMagic ||
      node->config().gpu_count < 1 || node->config().gpu_count > kMaxGpus) {
    return std::unexpected(std::format(
        "{} is damaged or of another version; remove it and create the node again", path.native()));
  }
  return node;
}

std::unique_ptr<Node> Node::FromEnvironment() {
  const char* folder = secure_getenv(kNodeVariable);
  return folder != nullptr ? Open(folder).value_or(nullptr) : nullptr;
}

Node::~Node() {
  if (state_ != nullptr) munmap(state_, sizeof(NodeState));
  close(file_);
}

std::array<uint8_t, 16> Node::uuid(int gpu) const {
  std::array<uint8_t, 16> bytes = state(gpu).uuid;
  if (IsInstance(gpu)) bytes[0] ^= state(gpu).mig_instances * (kMaxMigInstances + 1) + SlotOf(gpu);
  return bytes;
}

std::string Node::UuidText(int gpu) const {
  std::string text = IsInstance(gpu) ? "MIG-" : "GPU-";
  for (const uint8_t byte : uuid(gpu)) text += std::format("{:02x}", byte);
  for (const size_t dash : {12, 17, 22, 27}) text.insert(dash, "-");
  return text;
}

std::vector<ProcessUse> Node::Processes(int gpu) const {
  std::vector<ProcessUse> uses;
  for (int slot = 0; slot < kMaxProcesses && state_->processes[slot].pid != 0; ++slot) {
    const ProcessState& process = state_->processes[slot];
    const uint64_t bytes = process.bytes.at(gpu);
    const bool has_context = process.contexts.at(gpu) > 0;
    // One that is being restored has some of its memory again.
    const Phase phase = process.phase;
    if (phase != Phase::kFailed && (bytes > 0 || (has_context && phase != Phase::kCheckpointed)) &&
        IsLive(slot))
      uses.push_back({PidOf(slot), bytes, has_context, process.kind});
  }
  return uses;
}

uint64_t Node::MemoryBytes(int gpu) const {
  return config().memory_bytes /
         (IsInstance(gpu) ? std::max(1, state(gpu).mig_instances.load()) : 1);
}

uint64_t Node::UsedBytes(int gpu) const {
  uint64_t used = HeldBytes(gpu);
  for (const ProcessUse& use : Processes(gpu)) used += use.bytes;
  return std::min(used, MemoryBytes(gpu));
}

uint64_t Node::FreeBytes(int gpu) const { return MemoryBytes(gpu) - UsedBytes(gpu); }

GpuFault Node::AwaitGpu(int gpu) const {
  std::this_thread::sleep_for(std::chrono::milliseconds(state(gpu).latency_ms));
  while (true) {
    const GpuFault now = fault(gpu);
    if (now != GpuFault::kHang) return now == GpuFault::kMissing ? GpuFault::kLost : now;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void Node::RaiseXid(int gpu, uint32_t xid) const {
  const Decision decision(file_);
  GpuState& raised = state(gpu);
  raised.xids.at(raised.xid_count % raised.xids.size()) = xid;
  ++raised.xid_count;
}

std::expected<void, std::string> Node::SetDriverFault(DriverFault fault) const {
  // The files are denied for all the time that calls fail.
  if (fault != DriverFault::kDenied) driver_fault() = fault;
  return LinkDeviceFile(folder_, fault == DriverFault::kDenied).transform([&] {
    driver_fault() = fault;
  });
}

bool Node::Join() {
  const Decision decision(file_);
  // Always the lowest free slot, so that the first one never used ends a search.
  for (int slot = 0; slot < kMaxProcesses; ++slot) {
    if (IsLive(slot)) continue;
    slot_ = slot;
    std::ranges::fill(self().bytes, 0);
    std::ranges::fill(self().contexts, 0);
    self().pid = getpid();
    self().pid_namespace = OwnPidNamespace();
    self().kind = OwnKind();
    self().phase = Phase::kRunning;
    self().step = CheckpointStep::kNone;
    if (self().pid_namespace != pid_namespace()) {
      // Never closed. The kernel tells others who holds this kind of lock, in their own pids.
      flock lock = ByteLock(F_WRLCK, 0);
      fcntl(open(PidFile(slot).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE), F_SETLK, &lock);
    }
    SetLock(file_, F_WRLCK, slot);
    return true;
  }
  return false;
}

bool Node::Take(int gpu, uint64_t bytes) {
  const Decision decision(file_);
  if (bytes > FreeBytes(gpu)) return false;
  self().bytes.at(gpu) += bytes;
  return true;
}

void Node::Give(int gpu, uint64_t bytes) { self().bytes.at(gpu) -= bytes; }

bool Node::AddContext(int gpu) {
  const Decision decision(file_);
  const GpuFault mode = fault(gpu);
  const bool taken =
      self().contexts.at(gpu) == 0 && std::ranges::any_of(Processes(gpu), &ProcessUse::has_context);
  if (mode == GpuFault::kProhibited || (mode == GpuFault::kExclusive && taken)) return false;
  ++self().contexts.at(gpu);
  return true;
}

void Node::RemoveContext(int gpu) { --self().contexts.at(gpu); }

std::filesystem::path Node::PidFile(int slot) const {
  return folder_ / std::format("{}.pid", slot);
}

int Node::PidOf(int slot) const {
  const ProcessState& process = state_->processes.at(slot);
  if (process.pid_namespace == pid_namespace() || process.pid_namespace == OwnPidNamespace())
    return process.pid;
  const int file = open(PidFile(slot).c_str(), O_RDONLY | O_CLOEXEC);
  flock lock = ByteLock(F_RDLCK, 0);
  const bool seen = fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK && lock.l_pid > 0;
  close(file);
  return seen ? lock.l_pid : process.pid.load();
}

bool Node::IsLive(int slot) const { return slot == slot_ || IsLocked(file_, slot); }

bool Node::IsReachable(int gpu) {
  const char* list = secure_getenv("GPUKEEPER_SIM_GPUS");
  return list == nullptr || std::format(",{},", list).contains(std::format(",{},", gpu));
}

}  // namespace gpukeeper::sim
