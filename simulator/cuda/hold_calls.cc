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
    const auto hold =
        process.holds
            .try_emplace(++process.allocation_count, device.gpu, kind->requestedHandleTypes)
            .first;
    if (hold->second.charge.Resize(bytes)) return Answer(out, hold->first);
    process.holds.erase(hold);
    return CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemExportToShareableHandle(void* out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return WithProcess([&](Process& process) {
    const auto hold = process.holds.find(handle);
    if (out == nullptr || hold == process.holds.end() || flags != 0 ||
        type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || (hold->second.exports & type) == 0)
      return CUDA_ERROR_INVALID_VALUE;
    if (hold->second.descriptor < 0) {
      hold->second.descriptor = process.node->OpenHold(hold->second.charge.gpu());
      if (!hold->second.charge.ExportTo(hold->second.descriptor))
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    const int copy = dup(hold->second.descriptor);
    return copy < 0 ? CUDA_ERROR_OPERATING_SYSTEM : Answer(static_cast<int*>(out), copy);
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return WithProcess([&](Process& process) {
    const auto hold = process.holds.extract(handle);
    if (hold.empty()) return CUDA_ERROR_INVALID_VALUE;
    if (hold.mapped().descriptor >= 0) close(hold.mapped().descriptor);
    return CUDA_SUCCESS;
  });
}

}  // extern "C"
// NOLINTEND(google-runtime-int)

}  // namespace gpukeeper::sim
