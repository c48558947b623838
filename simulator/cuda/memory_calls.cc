#include <cstring>

#include "simulator/cuda/process.h"

namespace gpukeeper::sim {
namespace {

constexpr uint64_t kBlockStep = 2 * kMiB;

CUresult Allocate(CUdeviceptr* out, uint64_t bytes, bool managed) {
  if (const CUresult status = CheckCaptures(); status != CUDA_SUCCESS) return status;
  return WithContext([&](Process& process, Context& context) {
    if (out == nullptr || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    std::weak_ptr<Block>& shared = managed ? context.small_managed : context.small_plain;
    const bool small = bytes <= kBlockStep / 2;
    std::shared_ptr<Block> block = small ? shared.lock() : nullptr;
    CUdeviceptr address = block ? block->Carve(bytes) : 0;
    if (address == 0) {
      block = Block::Map(RoundUp(bytes, kBlockStep), managed);
      if (!block || (!managed && !block->ChargeOn(context.gpu).Resize(block->size()))) {
        return CUDA_ERROR_OUT_OF_MEMORY;
      }
      if (managed) CheckManagedRange(block->size());
      address = block->Carve(bytes);
      if (small) shared = block;
    }
    process.allocations[address] = {
        bytes, block, managed, &context, nullptr, context.ordinal, ++process.allocation_count};
    return Answer(out, address);
  });
}

// Runs `touch` on a range of one allocation, in stream order.
CUresult Access(CUdeviceptr address, size_t bytes, CUstream stream, bool has_source, auto touch) {
  return WithStream(stream, [&](Process& process, Context&) {
    if (bytes == 0) return CUDA_SUCCESS;
    return RunOrRecord(process, stream, [=](Process& then) {
      if (!has_source || !then.FindAllocation(address, bytes)) return CUDA_ERROR_INVALID_VALUE;
      touch(reinterpret_cast<void*>(address));
      return CUDA_SUCCESS;
    });
  });
}

}  // namespace

extern "C" {

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  if (const CUresult status = BeginUnguardedCall(); status != CUDA_SUCCESS) return status;
  return WithContext([&](Process&, const Context& context) {
    const MemoryFigures figures = ReadMemoryFigures(context.gpu);
    Answer(free, figures.free_bytes);
    Answer(total, figures.total_bytes);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAlloc(CUdeviceptr* out, size_t bytes) { return Allocate(out, bytes, false); }

CUresult cuMemAllocManaged(CUdeviceptr* out, size_t bytes, unsigned flags) {
  if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST) return CUDA_ERROR_INVALID_VALUE;
  return Allocate(out, bytes, true);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return WithStream(stream, [&](Process& process, Context&) {
    if (address == 0) return CUDA_SUCCESS;
    const auto freed = process.allocations.extract(address);
    if (freed.empty()) return CUDA_ERROR_INVALID_VALUE;
    if (freed.mapped().pool) freed.mapped().pool->Free(freed.mapped().size, stream);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  if (const CUresult status = CheckCaptures(); status != CUDA_SUCCESS) return status;
  // As on hardware, the process's other calls are blocked meanwhile.
  WithContext([](const Process& process, const Context& context) {
    AwaitKernels(process, context);
    return CUDA_SUCCESS;
  });
  return cuMemFreeAsync(address, nullptr);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the vendor's signature.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  return WithProcess([&](Process& process) {
    if (attributes == nullptr || values == nullptr) return CUDA_ERROR_INVALID_VALUE;
    // An unknown address is no error.
    const Allocation none{.size = 0, .ordinal = CU_DEVICE_INVALID};
    const Allocation* found = process.FindAllocation(address, 1);
    const Allocation& allocation = found ? *found : none;
    const CUdeviceptr start =
        found ? std::prev(process.allocations.upper_bound(address))->first : 0;
    for (unsigned i = 0; i < count; ++i) {
      switch (attributes[i]) {
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
          Answer(static_cast<CUdeviceptr*>(values[i]), start);
          break;
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
          Answer(static_cast<size_t*>(values[i]), allocation.size);
          break;
        case CU_POINTER_ATTRIBUTE_BUFFER_ID:
          Answer(static_cast<uint64_t*>(values[i]), allocation.id);
          break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
          Answer(static_cast<int*>(values[i]), allocation.ordinal);
          break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED:
          Answer(static_cast<unsigned*>(values[i]), allocation.managed);
          break;
        default:
          return CUDA_ERROR_NOT_SUPPORTED;
      }
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return Access(to, bytes, stream, from != nullptr,
                [=](void* device) { std::memmove(device, from, bytes); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Access(from, bytes, stream, to != nullptr, [=](void* device) {
    std::memmove(to, device, bytes);
    Process& process = Process::Get();
    const int gpu = process.devices.at(process.FindAllocation(from, bytes)->ordinal).gpu;
    if (process.node->fault(gpu) == GpuFault::kCorrupt) static_cast<uint8_t*>(to)[bytes / 2] ^= 1;
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return Access(to, bytes, stream, true, [=](void* device) { std::memset(device, value, bytes); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return cuMemcpyHtoDAsync(to, from, bytes, nullptr);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyDtoHAsync(to, from, bytes, nullptr);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t bytes) {
  return cuMemsetD8Async(to, value, bytes, nullptr);
}

}  // extern "C"

}  // namespace gpukeeper::sim
