#include <algorithm>
#include <cstring>
#include <thread>

#include "simulator/nvml/session.h"

namespace gpukeeper::sim {
namespace {

// Runs `body` with what can be allocated, what is used and what the driver keeps.
nvmlReturn_t WithMemory(nvmlDevice_t device, const auto* out, const auto& body) {
  return WithDevice(device, out, [&](const Node& node, int gpu) {
    if (IsSplit(node, gpu)) return NVML_ERROR_NO_PERMISSION;
    if (node.fault(gpu) == GpuFault::kSharedMemory) return NVML_ERROR_NOT_SUPPORTED;
    return body(node.MemoryBytes(gpu), node.UsedBytes(gpu),
                Node::IsInstance(gpu) ? 0 : kDriverReservedBytes);
  });
}

nvmlReturn_t ListProcesses(ProcessKind list, nvmlDevice_t device, unsigned* count,
                           nvmlProcessInfo_t* infos) {
  return WithDevice(device, count, [&](const Node& node, int gpu) {
    if (IsSplit(node, gpu)) return NVML_ERROR_NO_PERMISSION;
    std::this_thread::sleep_for(std::chrono::milliseconds(node.state(gpu).list_latency_ms));
    if (list == ProcessKind::kCompute) ++node.state(gpu).process_lists;
    std::vector<ProcessUse> uses = node.Processes(gpu);
    std::erase_if(uses, [&](const ProcessUse& use) {
      const bool also_compute = use.kind == ProcessKind::kGraphics && list == ProcessKind::kCompute;
      return !use.has_context || (use.kind != list && !also_compute);
    });
    if (std::exchange(*count, uses.size()) < uses.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (infos == nullptr && !uses.empty()) return NVML_ERROR_INVALID_ARGUMENT;
    constexpr unsigned kNoInstance = 0xFFFFFFFF;
    // The simulated 535 is one of those before 535.104.05, whose entries are 8 bytes longer.
    const size_t stride = sizeof *infos + (node.config().driver_branch == 535 ? 8 : 0);
    for (size_t i = 0; i < uses.size(); ++i) {
      const nvmlProcessInfo_t info{static_cast<unsigned>(uses[i].pid), uses[i].bytes, kNoInstance,
                                   kNoInstance};
      std::memcpy(reinterpret_cast<char*>(infos) + i * stride, &info, sizeof info);
    }
    return NVML_SUCCESS;
  });
}

}  // namespace

extern "C" {

// This version counts the driver's reserve as used.
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return WithMemory(device, memory, [&](uint64_t size, uint64_t used, uint64_t reserved) {
    return Answer(memory, {size + reserved, size - used, used + reserved});
  });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  return WithMemory(device, memory, [&](uint64_t size, uint64_t used, uint64_t reserved) {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    return Answer(memory, {memory->version, size + reserved, reserved, size - used, used});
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

}  // extern "C"

}  // namespace gpukeeper::sim
