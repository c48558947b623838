#include "core/cuda/buffer.h"

#include "core/cuda/advice.h"

namespace gpukeeper::cuda {
namespace {

Result<> CheckSize(size_t bytes) {
  if (bytes == 0) return Fail(Reason::kInvalidArgument, "A buffer needs a size above 0.");
  return {};
}

}  // namespace

Result<Buffer> AllocatePlain(const ContextRef& context, size_t bytes) {
  GK_TRY(CheckSize(bytes));
  CUdeviceptr address = 0;
  GK_TRY(context.Call(std::format("allocate {}", FormatBytes(bytes)), &Api::MemAlloc, &address,
                      bytes));
  return Buffer({{address}, bytes}, context.CallLater("free a buffer", &Api::MemFree, address));
}

Result<Buffer> AllocateFromPool(const PoolRef& pool, const StreamRef& stream, size_t bytes) {
  GK_TRY(CheckSize(bytes));
  const ContextRef& context = stream.context();
  CUdeviceptr address = 0;
  GK_TRY(context.Call(
      std::format("allocate {} from the pool, within its maximum size", FormatBytes(bytes)),
      &Api::MemAllocFromPoolAsync, &address, bytes, pool.handle(), stream.handle()));
  return Buffer({{address}, bytes}, context.CallLater("free a pool buffer", &Api::MemFreeAsync,
                                                      address, stream.handle()));
}

Result<Buffer> AllocateManaged(const ContextRef& context, size_t bytes) {
  GK_TRY(CheckSize(bytes));
  // Whole pages: the driver packs smaller buffers together, and advice on one would reach the next.
  const size_t padded =
      SaturatingAdd(bytes, kAdvicePageBytes - 1) / kAdvicePageBytes * kAdvicePageBytes;
  CUdeviceptr address = 0;
  GK_TRY(context.Call(std::format("allocate {} of managed memory", FormatBytes(bytes)),
                      &Api::MemAllocManaged, &address, padded, CU_MEM_ATTACH_GLOBAL));
  return Buffer({{address}, bytes},
                context.CallLater("free a managed buffer", &Api::MemFree, address));
}

}  // namespace gpukeeper::cuda
