#include <dlfcn.h>

#include <cstring>
#include <format>
#include <optional>

#include "simulator/cuda/process.h"

namespace gpukeeper::sim {
namespace {

CUresult CopyText(const std::string& text, char* out, int length) {
  if (out == nullptr || length <= 0) return CUDA_ERROR_INVALID_VALUE;
  out[text.copy(out, length - 1)] = '\0';
  return CUDA_SUCCESS;
}

std::optional<int> Attribute(const Node& node, int gpu, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return kMaxThreadsPerBlock;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return 49152;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return kMultiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return kThreadsPerMultiprocessor;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return 62914560;
    case CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE:
      return kMaxPersistingL2Bytes;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 9;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return Node::PciBus(gpu);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
      if (node.fault(gpu) == GpuFault::kExclusive) return CU_COMPUTEMODE_EXCLUSIVE_PROCESS;
      return node.fault(gpu) == GpuFault::kProhibited ? CU_COMPUTEMODE_PROHIBITED
                                                      : CU_COMPUTEMODE_DEFAULT;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
      return 1;
    default:
      // Whatever is not modelled reads as a feature that the GPU lacks.
      return attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX ? std::optional(0) : std::nullopt;
  }
}

void Inject() {
  const char* path = secure_getenv("CUDA_INJECTION64_PATH");
  void* library = path != nullptr && *path != '\0' ? dlopen(path, RTLD_NOW) : nullptr;
  if (void* start = library ? dlsym(library, "InitializeInjection") : nullptr)
    reinterpret_cast<int (*)()>(start)();
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  return Process::Get().Init(Inject);
}

CUresult cuDriverGetVersion(int* version) {
  static const int kVersion = [] {
    const std::unique_ptr<Node> node = Node::FromEnvironment();
    return node ? node->config().cuda_version : NodeConfig().cuda_version;
  }();
  return Answer(version, kVersion);
}

CUresult cuDeviceGetCount(int* count) {
  return WithProcess([&](const Process& process) {
    return Answer(count, static_cast<int>(process.devices.size()));
  });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return WithDevice(ordinal, [&](Process&, Device&) { return Answer(device, ordinal); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice ordinal) {
  return WithDevice(ordinal, [&](Process&, const Device& device) {
    return CopyText(Node::Model(device.gpu), name, length);
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice ordinal) {
  return WithDevice(ordinal, [&](const Process& process, const Device& device) {
    return Answer(uuid, std::bit_cast<CUuuid>(process.node->uuid(device.gpu)));
  });
}

CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice ordinal) {
  return WithDevice(ordinal, [&](Process&, const Device& device) {
    return CopyText(std::format("0000:{:02X}:00.0", Node::PciBus(device.gpu)), id, length);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice ordinal) {
  return WithDevice(ordinal, [&](Process&, const Device& device) {
    return Answer(bytes, ReadMemoryFigures(device.gpu).total_bytes);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice ordinal) {
  return WithDevice(ordinal, [&](const Process& process, const Device& device) {
    if (process.node->IsOffTheBus(device.gpu)) return CUDA_ERROR_UNKNOWN;
    const std::optional<int> known = Attribute(*process.node, device.gpu, attribute);
    return known ? Answer(value, *known) : CUDA_ERROR_INVALID_VALUE;
  });
}

}  // extern "C"

}  // namespace gpukeeper::sim
