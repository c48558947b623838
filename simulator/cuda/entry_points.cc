// cuGetProcAddress, and the older signatures that programs built with earlier toolkits call.

#include <cudaTypedefs.h>

#include <string_view>
#include <vector>

#include "simulator/cuda/process.h"

#undef cuGetProcAddress
#undef cuMemAdvise
#undef cuMemPrefetchAsync

namespace gpukeeper::sim {
namespace {

CUmemLocation LocationOf(CUdevice device) {
  CUmemLocation location{};
  location.type = device == CU_DEVICE_CPU ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE;
  location.id = device;
  return location;
}

}  // namespace

extern "C" {

CUresult cuCtxCreate_v2(CUcontext* out, unsigned flags, CUdevice ordinal) {
  return cuCtxCreate(out, nullptr, flags, ordinal);
}

CUresult cuMemAdvise(CUdeviceptr address, size_t bytes, CUmem_advise advice, CUdevice device) {
  return cuMemAdvise_v2(address, bytes, advice, LocationOf(device));
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t bytes, CUdevice device, CUstream stream) {
  return cuMemPrefetchAsync_v2(address, bytes, LocationOf(device), 0, stream);
}

CUresult cuGetProcAddress(const char* symbol, void** out, int version, cuuint64_t flags) {
  return cuGetProcAddress_v2(symbol, out, version, flags, nullptr);
}

}  // extern "C"

namespace {

struct EntryPoint {
  std::string_view name;
  int version;
  // Null for a signature that is not covered.
  void* address;
};

// The cast checks each function against the toolkit's type for that version.
#define ENTRY_AS(name, version, function) \
  {#name, version, reinterpret_cast<void*>(static_cast<PFN_##name##_v##version>(function))}
#define ENTRY(name, version) \
  {#name, version, reinterpret_cast<void*>(static_cast<PFN_##name##_v##version>(name))}

// A name's versions come oldest first.
const std::vector<EntryPoint>& EntryPoints() {
  static const auto& entries = *new std::vector<EntryPoint>{
      ENTRY(cuCheckpointProcessCheckpoint, 12080),
      ENTRY(cuCheckpointProcessGetState, 12080),
      ENTRY(cuCheckpointProcessLock, 12080),
      ENTRY(cuCheckpointProcessRestore, 12080),
      ENTRY(cuCheckpointProcessUnlock, 12080),
      ENTRY_AS(cuCtxCreate, 3020, cuCtxCreate_v2),
      {"cuCtxCreate", 11040, nullptr},
      ENTRY(cuCtxCreate, 12050),
      ENTRY(cuCtxDestroy, 4000),
      ENTRY(cuCtxGetApiVersion, 3020),
      ENTRY(cuCtxGetCurrent, 4000),
      ENTRY(cuCtxGetDevice, 2000),
      ENTRY_AS(cuCtxGetDevice, 13000, cuCtxGetDevice_v2),
      ENTRY(cuCtxGetFlags, 7000),
      ENTRY(cuCtxGetLimit, 3010),
      ENTRY(cuCtxPopCurrent, 4000),
      ENTRY(cuCtxPushCurrent, 4000),
      ENTRY(cuCtxRecordEvent, 12050),
      ENTRY(cuCtxSetCurrent, 4000),
      ENTRY(cuCtxSetLimit, 3010),
      ENTRY(cuCtxSynchronize, 2000),
      ENTRY_AS(cuCtxSynchronize, 13000, cuCtxSynchronize_v2),
      ENTRY(cuDeviceGet, 2000),
      ENTRY(cuDeviceGetAttribute, 2000),
      ENTRY(cuDeviceGetCount, 2000),
      ENTRY(cuDeviceGetDefaultMemPool, 11020),
      ENTRY(cuDeviceGetMemPool, 11020),
      ENTRY(cuDeviceGetName, 2000),
      ENTRY(cuDeviceGetPCIBusId, 4010),
      ENTRY(cuDeviceGetUuid, 9020),
      ENTRY(cuDevicePrimaryCtxGetState, 7000),
      ENTRY(cuDevicePrimaryCtxRelease, 11000),
      ENTRY(cuDevicePrimaryCtxReset, 11000),
      ENTRY(cuDevicePrimaryCtxRetain, 7000),
      ENTRY(cuDevicePrimaryCtxSetFlags, 11000),
      ENTRY(cuDeviceSetMemPool, 11020),
      ENTRY(cuDeviceTotalMem, 3020),
      ENTRY(cuDriverGetVersion, 2020),
      ENTRY(cuEventCreate, 2000),
      ENTRY(cuEventDestroy, 4000),
      ENTRY(cuEventQuery, 2000),
      ENTRY(cuEventRecord, 2000),
      ENTRY(cuEventSynchronize, 2000),
      ENTRY(cuFuncGetParamInfo, 12040),
      ENTRY(cuGetErrorName, 6000),
      ENTRY(cuGetErrorString, 6000),
      ENTRY(cuGetProcAddress, 11030),
      ENTRY_AS(cuGetProcAddress, 12000, cuGetProcAddress_v2),
      ENTRY(cuGraphDestroy, 10000),
      ENTRY(cuGraphExecDestroy, 10000),
      ENTRY(cuGraphInstantiateWithFlags, 11040),
      ENTRY(cuGraphLaunch, 10000),
      ENTRY(cuInit, 2000),
      ENTRY(cuLaunchKernel, 4000),
      ENTRY(cuMemAdvise, 8000),
      ENTRY_AS(cuMemAdvise, 12020, cuMemAdvise_v2),
      ENTRY(cuMemAlloc, 3020),
      ENTRY(cuMemAllocAsync, 11020),
      ENTRY(cuMemAllocFromPoolAsync, 11020),
      ENTRY(cuMemAllocManaged, 6000),
      ENTRY(cuMemCreate, 10020),
      ENTRY(cuMemExportToShareableHandle, 10020),
      ENTRY(cuMemFree, 3020),
      ENTRY(cuMemFreeAsync, 11020),
      ENTRY(cuMemGetAllocationGranularity, 10020),
      ENTRY(cuMemGetInfo, 3020),
      ENTRY(cuMemPoolCreate, 11020),
      ENTRY(cuMemPoolDestroy, 11020),
      ENTRY(cuMemPoolExportToShareableHandle, 11020),
      ENTRY(cuMemPoolGetAttribute, 11020),
      ENTRY(cuMemPoolSetAttribute, 11020),
      ENTRY(cuMemPoolTrimTo, 11020),
      ENTRY(cuMemPrefetchAsync, 8000),
      ENTRY_AS(cuMemPrefetchAsync, 12020, cuMemPrefetchAsync_v2),
      ENTRY(cuMemRangeGetAttribute, 8000),
      ENTRY(cuMemRelease, 10020),
      ENTRY(cuMemcpyDtoH, 3020),
      ENTRY(cuMemcpyDtoHAsync, 3020),
      ENTRY(cuMemcpyHtoD, 3020),
      ENTRY(cuMemcpyHtoDAsync, 3020),
      ENTRY(cuMemsetD8, 3020),
      ENTRY(cuMemsetD8Async, 3020),
      ENTRY(cuModuleGetFunction, 2000),
      ENTRY(cuModuleLoadData, 2000),
      ENTRY(cuModuleUnload, 2000),
      ENTRY(cuPointerGetAttributes, 7000),
      ENTRY(cuStreamBeginCapture, 10010),
      ENTRY(cuStreamCreate, 2000),
      ENTRY(cuStreamDestroy, 4000),
      ENTRY(cuStreamEndCapture, 10000),
      ENTRY(cuStreamIsCapturing, 10000),
      ENTRY(cuStreamQuery, 2000),
      ENTRY(cuStreamSynchronize, 2000),
      ENTRY(cuThreadExchangeStreamCaptureMode, 10010),
  };
  return entries;
}

#undef ENTRY
#undef ENTRY_AS

}  // namespace

extern "C" CUresult cuGetProcAddress_v2(const char* symbol, void** out, int version,
                                        cuuint64_t /*flags*/,
                                        CUdriverProcAddressQueryResult* status) {
  int driver_version = 0;
  cuDriverGetVersion(&driver_version);
  Answer(status, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  if (Answer(out, nullptr) != CUDA_SUCCESS || symbol == nullptr || version > driver_version)
    return CUDA_ERROR_INVALID_VALUE;
  bool known = false;
  for (const EntryPoint& entry : EntryPoints()) {
    if (entry.name != symbol) continue;
    known = true;
    if (entry.version <= version) *out = entry.address;
  }
  if (known)
    Answer(status, *out ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  return CUDA_SUCCESS;
}

}  // namespace gpukeeper::sim
