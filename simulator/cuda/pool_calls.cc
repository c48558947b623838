#include <sys/mman.h>

#include <algorithm>

#include "simulator/cuda/process.h"

namespace gpukeeper::sim {
namespace {

// A pool reserves addresses for its maximum size.
constexpr uint64_t kAddressSpace = uint64_t{1} << 47;

CUresult WithPool(CUmemoryPool handle, const std::function<CUresult(Pool&)>& body) {
  if (const CUresult status = CheckCaptures(); status != CUDA_SUCCESS) return status;
  return WithProcess([&](const Process& process) {
    Pool* pool = process.pools.Find(handle);
    return pool ? body(*pool) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult AllocateFrom(Process& process, CUmemoryPool handle, CUdeviceptr* out, uint64_t bytes) {
  if (out == nullptr || !process.pools.Find(handle)) return CUDA_ERROR_INVALID_VALUE;
  if (bytes == 0) return Answer(out, 0);
  const std::shared_ptr<Pool>& pool = process.pools.objects.at(handle);
  const std::shared_ptr<Block> block = Block::Map(bytes);
  if (!block || !pool->Allocate(bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  process.allocations[block->base()] = {
      .size = bytes,
      .block = block,
      .pool = pool,
      .ordinal = std::ranges::find(process.devices, pool->gpu(), &Device::gpu)->ordinal,
      .id = ++process.allocation_count};
  return Answer(out, block->base());
}

}  // namespace

extern "C" {

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* out, CUdevice ordinal) {
  return WithDevice(
      ordinal, [&](Process&, const Device& device) { return Answer(out, device.default_pool); });
}

CUresult cuDeviceGetMemPool(CUmemoryPool* out, CUdevice ordinal) {
  return WithDevice(
      ordinal, [&](Process&, const Device& device) { return Answer(out, device.current_pool); });
}

CUresult cuDeviceSetMemPool(CUdevice ordinal, CUmemoryPool handle) {
  if (const CUresult status = CheckCaptures(); status != CUDA_SUCCESS) return status;
  return WithDevice(ordinal, [&](const Process& process, Device& device) {
    const Pool* pool = process.pools.Find(handle);
    return pool && pool->gpu() == device.gpu ? Answer(&device.current_pool, handle)
                                             : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* out, const CUmemPoolProps* properties) {
  if (out == nullptr || properties == nullptr ||
      properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
      properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return WithDevice(properties->location.id, [&](Process& process, const Device& device) {
    if (properties->maxSize >= kAddressSpace) return CUDA_ERROR_OUT_OF_MEMORY;
    const bool exportable =
        (properties->handleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0;
    return Answer(out, process.pools.Add(device.gpu, properties->maxSize, exportable));
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  return WithProcess([&](Process& process) {
    Pool* pool = process.pools.Find(handle);
    if (pool == nullptr || std::ranges::contains(process.devices, handle, &Device::default_pool))
      return CUDA_ERROR_INVALID_VALUE;
    for (Device& device : process.devices) {
      if (device.current_pool == handle) device.current_pool = device.default_pool;
    }
    pool->Retire();
    process.pools.objects.erase(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return WithPool(handle, [&](const Pool& pool) {
    return value ? pool.GetAttribute(attribute, value) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return WithPool(handle, [&](Pool& pool) {
    return value ? pool.SetAttribute(attribute, value) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep_bytes) {
  return WithPool(handle, [&](Pool& pool) {
    pool.Trim(keep_bytes);
    return CUDA_SUCCESS;
  });
}

// The descriptor can be passed on and closed, but importing it is not covered.
CUresult cuMemPoolExportToShareableHandle(
    void* out, CUmemoryPool handle, CUmemAllocationHandleType type,
    unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  return WithPool(handle, [&](const Pool& pool) {
    if (out == nullptr || !pool.exportable() || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
      return CUDA_ERROR_INVALID_VALUE;
    const int file = memfd_create("simulated-pool", MFD_CLOEXEC);
    return file >= 0 ? Answer(static_cast<int*>(out), file) : CUDA_ERROR_OPERATING_SYSTEM;
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* out, size_t bytes, CUmemoryPool handle,
                                 CUstream stream) {
  return WithStream(stream, [&](Process& process, Context&) {
    return AllocateFrom(process, handle, out, bytes);
  });
}

CUresult cuMemAllocAsync(CUdeviceptr* out, size_t bytes, CUstream stream) {
  return WithStream(stream, [&](Process& process, const Context& context) {
    return AllocateFrom(process, process.devices[context.ordinal].current_pool, out, bytes);
  });
}

}  // extern "C"

}  // namespace gpukeeper::sim
