/* A C program that uses all of gpukeeper/agent.h. It prints what the calls return, then waits for a
 * line before it unregisters and for another before it ends. */
#define _POSIX_C_SOURCE 200112L /* NOLINT(bugprone-reserved-identifier) */
#include <cuda.h>
#include <stdio.h>

#include "gpukeeper/agent.h"

enum { kCachedBytes = 64 << 20, kManagedBytes = 1 << 21 };

static void Do(CUresult code) {
  if (code != CUDA_SUCCESS) abort();
}

static uint64_t Release(void* user_data, int device, int release) {
  CUdeviceptr* cached = (CUdeviceptr*)user_data;
  if (release && *cached != 0 && cuMemFree(*cached) == CUDA_SUCCESS) *cached = 0;
  return device == 0 && *cached != 0 ? kCachedBytes : 0;
}

static void Pause(void) {
  if (fflush(stdout) != 0 || getchar() == EOF) abort();
}

int main(void) {
  static CUdeviceptr cached = 0;
  const int early = gpukeeper_register_callback("arena", Release, &cached);

  CUcontext context = 0;
  Do(cuInit(0));
  Do(cuDevicePrimaryCtxRetain(&context, 0));
  Do(cuCtxSetCurrent(context));
  CUdeviceptr managed = 0;
  CUdeviceptr plain = 0;
  CUdeviceptr scratch = 0;
  Do(cuMemAlloc(&cached, kCachedBytes));
  Do(cuMemAlloc(&plain, 4096));
  Do(cuMemAllocManaged(&managed, kManagedBytes, CU_MEM_ATTACH_GLOBAL));

  static CUmemPoolProps properties;
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemoryPool pool = 0;
  uint64_t never = UINT64_MAX;
  Do(cuMemPoolCreate(&pool, &properties));
  Do(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &never));
  Do(cuMemAllocFromPoolAsync(&scratch, 128 << 20, pool, 0));
  Do(cuMemFreeAsync(scratch, 0));
  Do(cuCtxSynchronize());

  const int handles[] = {early, gpukeeper_register_pool("own", pool, 0),
                         gpukeeper_register_buffer("weights", (void*)managed, kManagedBytes),
                         gpukeeper_register_buffer("bias", (void*)(plain + 16), 32)};
  for (int i = 0; i < 4; ++i) printf("%d ", handles[i]);
  printf("%d %d %d\n", gpukeeper_register_pool("own", pool, 0),
         gpukeeper_register_pool("default", pool, 0), gpukeeper_register_buffer("none", 0, 1));
  Pause();
  /* As a program does to keep the agent out of its children. */
  unsetenv("CUDA_INJECTION64_PATH"); /* NOLINT(concurrency-mt-unsafe) */
  for (int i = 0; i < 4; ++i) gpukeeper_unregister(handles[i]);
  Do(cuMemPoolDestroy(pool));
  puts("unregistered");
  Pause();
  return 0;
}
