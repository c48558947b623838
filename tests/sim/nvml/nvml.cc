// The simulator's libnvidia-ml.so.1.

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <strings.h>

#include <algorithm>
#include <format>
#include <mutex>
#include <span>
#include <utility>

#include "tests/sim/node/node.h"

namespace {

using gpukeeper::sim::DriverFault;
using gpukeeper::sim::GpuFault;
using gpukeeper::sim::kDriverReservedBytes;
using gpukeeper::sim::Node;
using gpukeeper::sim::ProcessKind;
using gpukeeper::sim::ProcessUse;

std::mutex mutex;
int init_count = 0;
std::shared_ptr<const Node> open_node;

nvmlReturn_t DriverStatus(const Node* node) {
  if (node == nullptr || node->driver_fault() == DriverFault::kNotLoaded)
    return NVML_ERROR_DRIVER_NOT_LOADED;
  return node->driver_fault() == DriverFault::kMismatch ? NVML_ERROR_LIB_RM_VERSION_MISMATCH
                                                        : NVML_SUCCESS;
}

// Runs `body` if the driver works and `out` is not null.
nvmlReturn_t WithNode(const auto* out, const auto& body) {
  std::shared_ptr<const Node> node;
  {
    const std::scoped_lock lock(mutex);
    node = open_node;
  }
  if (node == nullptr) return NVML_ERROR_UNINITIALIZED;
  if (const nvmlReturn_t status = DriverStatus(node.get()); status != NVML_SUCCESS) return status;
  return out == nullptr ? NVML_ERROR_INVALID_ARGUMENT : body(*node);
}

// A handle is the GPU's index plus one.
nvmlDevice_t HandleOf(uintptr_t gpu) { return reinterpret_cast<nvmlDevice_t>(gpu + 1); }

nvmlReturn_t WithGpu(nvmlDevice_t device, const auto* out, const auto& body) {
  return WithNode(out, [&](const Node& node) {
    const uintptr_t index = reinterpret_cast<uintptr_t>(device) - 1;
    if (std::cmp_greater_equal(index, node.config().gpu_count)) return NVML_ERROR_INVALID_ARGUMENT;
    const int gpu = static_cast<int>(index);
    return node.AwaitGpu(gpu) == GpuFault::kLost ? NVML_ERROR_GPU_IS_LOST : body(node, gpu);
  });
}

nvmlReturn_t CopyText(const std::string& text, std::span<char> out) {
  if (text.size() >= out.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
  out[text.copy(out.data(), out.size())] = '\0';
  return NVML_SUCCESS;
}

template <typename T>
nvmlReturn_t Answer(T* out, const std::type_identity_t<T>& value) {
  *out = value;
  return NVML_SUCCESS;
}

nvmlReturn_t ListProcesses(ProcessKind list, nvmlDevice_t device, unsigned* count,
                           nvmlProcessInfo_t* infos) {
  return WithGpu(device, count, [&](const Node& node, int gpu) {
    std::vector<ProcessUse> uses = node.Processes(gpu);
    std::erase_if(uses, [&](const ProcessUse& use) {
      const bool also_compute = use.kind == ProcessKind::kGraphics && list == ProcessKind::kCompute;
      return !use.has_context || (use.kind != list && !also_compute);
    });
    if (std::exchange(*count, uses.size()) < uses.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (infos == nullptr && !uses.empty()) return NVML_ERROR_INVALID_ARGUMENT;
    constexpr unsigned kNoInstance = 0xFFFFFFFF;
    std::ranges::transform(uses, infos, [](const ProcessUse& use) {
      return nvmlProcessInfo_t{static_cast<unsigned>(use.pid), use.bytes, kNoInstance, kNoInstance};
    });
    return NVML_SUCCESS;
  });
}

}  // namespace

// How gpukeeperd knows that a node is simulated.
extern "C" void gpukeeperIsSimulator() {}

extern "C" uint64_t gpukeeperSimulatedPidNamespace() {
  const std::scoped_lock lock(mutex);
  return open_node ? open_node->pid_namespace() : 0;
}

nvmlReturn_t nvmlInit_v2() {
  const std::scoped_lock lock(mutex);
  const std::shared_ptr<const Node> node = open_node ? open_node : Node::FromEnvironment();
  if (const nvmlReturn_t status = DriverStatus(node.get()); status != NVML_SUCCESS) return status;
  open_node = node;
  ++init_count;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlInitWithFlags(unsigned /*flags*/) { return nvmlInit_v2(); }

nvmlReturn_t nvmlShutdown() {
  const std::scoped_lock lock(mutex);
  if (init_count == 0) return NVML_ERROR_UNINITIALIZED;
  if (--init_count == 0) open_node.reset();
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t result) {
  switch (result) {
    case NVML_SUCCESS:
      return "Success";
    case NVML_ERROR_UNINITIALIZED:
      return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
      return "Invalid Argument";
    case NVML_ERROR_NOT_FOUND:
      return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
      return "Insufficient Size";
    case NVML_ERROR_DRIVER_NOT_LOADED:
      return "Driver Not Loaded";
    case NVML_ERROR_GPU_IS_LOST:
      return "GPU is lost";
    case NVML_ERROR_LIB_RM_VERSION_MISMATCH:
      return "Driver/library version mismatch";
    default:
      return "Unknown Error";
  }
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  return WithNode(version, [&](const Node& node) {
    return CopyText(std::format("{}.0.0", node.config().driver_branch), {version, length});
  });
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return WithNode(version,
                  [&](const Node& node) { return Answer(version, node.config().cuda_version); });
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  return WithNode(count, [&](const Node& node) { return Answer(count, node.config().gpu_count); });
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  return WithGpu(HandleOf(index), device,
                 [&](const Node&, int gpu) { return Answer(device, HandleOf(gpu)); });
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  return WithNode(uuid, [&](const Node& node) {
    for (int gpu = 0; gpu < node.config().gpu_count; ++gpu) {
      if (strcasecmp(node.UuidText(gpu).c_str(), uuid) == 0)
        return nvmlDeviceGetHandleByIndex_v2(gpu, device);
    }
    return NVML_ERROR_NOT_FOUND;
  });
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  return WithGpu(device, index, [&](const Node&, int gpu) { return Answer(index, gpu); });
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  return WithGpu(device, name, [&](const Node&, int) {
    return CopyText(gpukeeper::sim::kModelName, {name, length});
  });
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  return WithGpu(device, uuid, [&](const Node& node, int gpu) {
    return CopyText(node.UuidText(gpu), {uuid, length});
  });
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  return WithGpu(device, pci, [&](const Node&, int gpu) {
    *pci = {.bus = Node::PciBus(gpu)};
    CopyText(std::format("0000:{:02X}:00.0", pci->bus), pci->busIdLegacy);
    return CopyText(std::format("00000000:{:02X}:00.0", pci->bus), pci->busId);
  });
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t* mode) {
  return WithGpu(device, mode, [&](const Node& node, int gpu) {
    const GpuFault fault = node.fault(gpu);
    if (fault == GpuFault::kExclusive) return Answer(mode, NVML_COMPUTEMODE_EXCLUSIVE_PROCESS);
    return Answer(mode, fault == GpuFault::kProhibited ? NVML_COMPUTEMODE_PROHIBITED
                                                       : NVML_COMPUTEMODE_DEFAULT);
  });
}

// This version counts the driver's reserve as used.
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return WithGpu(device, memory, [&](const Node& node, int gpu) {
    const uint64_t total = node.config().memory_bytes + kDriverReservedBytes;
    const uint64_t free = node.FreeBytes(gpu);
    return Answer(memory, {total, free, total - free});
  });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  return WithGpu(device, memory, [&](const Node& node, int gpu) {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    const uint64_t size = node.config().memory_bytes;
    const uint64_t used = node.UsedBytes(gpu);
    return Answer(memory, {memory->version, size + kDriverReservedBytes, kDriverReservedBytes,
                           size - used, used});
  });
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* infos) {
  return ListProcesses(ProcessKind::kCompute, device, count, infos);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                      nvmlProcessInfo_t* infos) {
  return ListProcesses(ProcessKind::kGraphics, device, count, infos);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                        nvmlProcessInfo_t* infos) {
  return ListProcesses(ProcessKind::kMps, device, count, infos);
}
