#include <unistd.h>

#include "simulator/cuda/device_memory.h"
#include "simulator/cuda/process.h"

namespace gpukeeper::sim {
namespace {

constexpr uint64_t kHoldStep = 2 * kMiB;

bool IsDeviceMemory(const CUmemAllocationProp* kind) {
  return kind != nullptr && kind->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
         kind->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
}

}  // namespace

// NOLINTBEGIN(google-runtime-int): the vendor's signatures.
extern "C" {

CUresult cuMemGetAllocationGranularity(size_t* out, const CUmemAllocationProp* kind,
                                       CUmemAllocationGranularity_flags /*option*/) {
  if (!IsDeviceMemory(kind)) return CUDA_ERROR_INVALID_VALUE;
  return WithDevice(kind->location.id, [&](Process&, Device&) { return Answer(out, kHoldStep); });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* out, size_t bytes,
                     const CUmemAllocationProp* kind, unsigned long long flags) {
  if (out == nullptr || !IsDeviceMemory(kind) || bytes == 0 || bytes % kHoldStep != 0 || flags != 0)
    return CUDA_ERROR_INVALID_VALUE;
  return WithWorkingDevice(kind->location.id, [&](Process& process, const Device& device) {
    const int descriptor = process.node->Hold(device.gpu, bytes);
    if (descriptor < 0) return CUDA_ERROR_OUT_OF_MEMORY;
    process.holds[++process.allocation_count] = {descriptor, kind->requestedHandleTypes};
    return Answer(out, process.allocation_count);
  });
}

CUresult cuMemExportToShareableHandle(void* out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return WithProcess([&](const Process& process) {
    const auto hold = process.holds.find(handle);
    if (out == nullptr || hold == process.holds.end() || flags != 0 ||
        type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || (hold->second.exports & type) == 0)
      return CUDA_ERROR_INVALID_VALUE;
    RequestExport();
    const int copy = dup(hold->second.descriptor);
    return copy < 0 ? CUDA_ERROR_OPERATING_SYSTEM : Answer(static_cast<int*>(out), copy);
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return WithProcess([&](Process& process) {
    const auto hold = process.holds.extract(handle);
    if (hold.empty()) return CUDA_ERROR_INVALID_VALUE;
    close(hold.mapped().descriptor);
    return CUDA_SUCCESS;
  });
}

}  // extern "C"
// NOLINTEND(google-runtime-int)

}  // namespace gpukeeper::sim
