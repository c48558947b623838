#ifndef GPUKEEPER_CORE_CUDA_API_H_
#define GPUKEEPER_CORE_CUDA_API_H_

#include <cuda.h>
#include <cudaTypedefs.h>

#include "core/base/shared_library.h"

namespace gpukeeper::cuda {

// Every driver function that the library calls, with the CUDA version that fixes its signature.
// The names lack their `cu`, which keeps cuda.h's renaming macros away from them.
#define GPUKEEPER_CUDA_FUNCTIONS(X)     \
  X(CheckpointProcessCheckpoint, 12080) \
  X(CheckpointProcessGetState, 12080)   \
  X(CheckpointProcessLock, 12080)       \
  X(CheckpointProcessRestore, 12080)    \
  X(CheckpointProcessUnlock, 12080)     \
  X(CtxCreate, 3020)                    \
  X(CtxDestroy, 4000)                   \
  X(CtxGetApiVersion, 3020)             \
  X(CtxGetCurrent, 4000)                \
  X(CtxGetDevice, 2000)                 \
  X(CtxGetFlags, 7000)                  \
  X(CtxGetLimit, 3010)                  \
  X(CtxPopCurrent, 4000)                \
  X(CtxPushCurrent, 4000)               \
  X(CtxRecordEvent, 12050)              \
  X(CtxSetCurrent, 4000)                \
  X(CtxSetLimit, 3010)                  \
  X(CtxSynchronize, 2000)               \
  X(DeviceGet, 2000)                    \
  X(DeviceGetAttribute, 2000)           \
  X(DeviceGetCount, 2000)               \
  X(DeviceGetDefaultMemPool, 11020)     \
  X(DeviceGetMemPool, 11020)            \
  X(DeviceGetName, 2000)                \
  X(DeviceGetUuid, 11040)               \
  X(DevicePrimaryCtxGetState, 7000)     \
  X(DevicePrimaryCtxRelease, 11000)     \
  X(DevicePrimaryCtxReset, 11000)       \
  X(DevicePrimaryCtxRetain, 7000)       \
  X(DeviceSetMemPool, 11020)            \
  X(DeviceTotalMem, 3020)               \
  X(EventCreate, 2000)                  \
  X(EventDestroy, 4000)                 \
  X(EventQuery, 2000)                   \
  X(FuncGetParamInfo, 12040)            \
  X(GetErrorName, 6000)                 \
  X(GetErrorString, 6000)               \
  X(GraphDestroy, 10000)                \
  X(Init, 2000)                         \
  X(LaunchKernel, 4000)                 \
  X(MemAdvise, 12020)                   \
  X(MemAlloc, 3020)                     \
  X(MemAllocFromPoolAsync, 11020)       \
  X(MemAllocManaged, 6000)              \
  X(MemCreate, 10020)                   \
  X(MemExportToShareableHandle, 10020)  \
  X(MemFree, 3020)                      \
  X(MemFreeAsync, 11020)                \
  X(MemGetAllocationGranularity, 10020) \
  X(MemGetInfo, 3020)                   \
  X(MemPoolCreate, 11020)               \
  X(MemPoolDestroy, 11020)              \
  X(MemPoolGetAttribute, 11020)         \
  X(MemPoolSetAttribute, 11020)         \
  X(MemPoolTrimTo, 11020)               \
  X(MemPrefetchAsync, 12020)            \
  X(MemRangeGetAttribute, 8000)         \
  X(MemRelease, 10020)                  \
  X(MemcpyDtoHAsync, 3020)              \
  X(MemcpyHtoDAsync, 3020)              \
  X(ModuleGetFunction, 2000)            \
  X(ModuleLoadData, 2000)               \
  X(ModuleUnload, 2000)                 \
  X(PointerGetAttributes, 7000)         \
  X(StreamBeginCapture, 10010)          \
  X(StreamCreate, 2000)                 \
  X(StreamDestroy, 4000)                \
  X(StreamEndCapture, 10000)            \
  X(StreamSynchronize, 2000)            \
  X(ThreadExchangeStreamCaptureMode, 10010)

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define GPUKEEPER_DECLARE(name, version) EntryPoint<PFN_cu##name##_v##version> name{"cu" #name};
  GPUKEEPER_CUDA_FUNCTIONS(GPUKEEPER_DECLARE)
#undef GPUKEEPER_DECLARE
};

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_API_H_
