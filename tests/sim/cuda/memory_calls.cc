#include <cstring>

#include "tests/sim/cuda/process.h"

namespace gpukeeper::sim {
namespace {

constexpr uint64_t kBlockStep = 2 * kMiB;

CUresult Allocate(CUdeviceptr* out, uint64_t bytes, bool managed) {
  return WithContext([&](Process& process, Context& context) {
    if (out == nullptr || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    std::weak_ptr<Block>& shared = managed ? context.small_managed : context.small_plain;
    const bool small = bytes <= kBlockStep / 2;
    std::shared_ptr<Block> block = small ? shared.lock() : nullptr;
    CUdeviceptr address = block ? block->Carve(bytes) : 0;
    if (address == 0) {
      block = Block::Map(RoundUp(bytes, kBlockStep));
      if (!block ||
          (!managed && !block->ChargeOn(*process.node, context.gpu).Resize(block->size()))) {
        return CUDA_ERROR_OUT_OF_MEMORY;
      }
      address = block->Carve(bytes);
      if (small) shared = block;
    }
    process.allocations[address] = {bytes, block, managed, &context};
    return Answer(out, address);
  });
}

// Runs `touch` on a range of one allocation.
CUresult Access(CUdeviceptr address, size_t bytes, CUstream stream, const void* host,
                const auto& touch) {
  return WithStream(stream, [&](Process& process, Context&) {
    if (bytes == 0) return CUDA_SUCCESS;
    if (host == nullptr || !process.FindAllocation(address, bytes)) return CUDA_ERROR_INVALID_VALUE;
    touch(reinterpret_cast<void*>(address));
    return CUDA_SUCCESS;
  });
}

}  // namespace

extern "C" {

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return WithContext([&](const Process& process, const Context& context) {
    Answer(free, process.node->FreeBytes(context.gpu));
    Answer(total, process.node->config().memory_bytes);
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
    if (freed.mapped().pool) freed.mapped().pool->Free(freed.mapped().size);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) { return cuMemFreeAsync(address, nullptr); }

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return Access(to, bytes, stream, from, [&](void* device) { std::memmove(device, from, bytes); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Access(from, bytes, stream, to, [&](void* device) { std::memmove(to, device, bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return Access(to, bytes, stream, &value,
                [&](void* device) { std::memset(device, value, bytes); });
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
