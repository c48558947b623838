/* Tells gpukeeper's agent what it cannot find by itself. For C99 and C++, with nothing to link but
 * -ldl on a glibc before 2.34. These calls are thread-safe, make no CUDA call, and work before CUDA
 * is initialized if the agent's path has "gpukeeper" in it. */
#ifndef GPUKEEPER_SERVER_AGENT_INCLUDE_GPUKEEPER_AGENT_H_
#define GPUKEEPER_SERVER_AGENT_INCLUDE_GPUKEEPER_AGENT_H_

/* NOLINTBEGIN(modernize-*,google-*,readability-identifier-naming,concurrency-mt-unsafe,bugprone-multi-level-implicit-pointer-conversion):
 * this is C. */
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__cplusplus) && __cplusplus >= 201703L
#define GPUKEEPER_NOEXCEPT noexcept
#else
#define GPUKEEPER_NOEXCEPT
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Returns how many bytes your allocator keeps unused on CUDA's `device`. If `release` is not 0, it
 * first gives back all that it can. It runs on a thread of the agent's, with the device's primary
 * context current and the relaxed capture mode, so it must lock what it shares. It must not throw,
 * nor synchronize the context if the program captures CUDA graphs. */
typedef uint64_t (*gpukeeper_release_fn)(void* user_data, int device,
                                         int release) GPUKEEPER_NOEXCEPT;

/* Private: finds a function of the agent, if the program runs with one. */
static inline int gpukeeper_find_(const char* name, void* function) {
  void* agent = dlopen("libgpukeeper_agent.so", RTLD_NOW | RTLD_NOLOAD);
  /* CUDA has not loaded it yet. The variable may name another tool's library. */
  const char* path = agent ? NULL : getenv("CUDA_INJECTION64_PATH");
  if (path && strstr(path, "gpukeeper")) agent = dlopen(path, RTLD_NOW);
  void* address = agent ? dlsym(agent, name) : NULL;
  memcpy(function, &address, sizeof address);
  return address != NULL;
}

/* Each of the next three returns a handle above 0, or else:
 *   -ENOSYS  the program runs without the agent, or is a forked child of one that uses CUDA
 *   -EINVAL  a null or empty argument, or a bad name
 *   -EEXIST  the name is taken by another of its kind
 *   -ENOSPC  there are 32 pools, 1024 buffers or 32 callbacks already
 * A name has up to 63 letters, digits, '-', '_' and '.', the first a letter or digit. "default",
 * "current", "pid-*" and "managed-*" are reserved. A device or an address cannot be checked here,
 * so a wrong one is accepted and then never shown. */

/* `pool` is a cudaMemPool_t or CUmemoryPool on CUDA's `device`. Unregister it before you destroy
 * it. */
static inline int gpukeeper_register_pool(const char* name, void* pool, int device) {
  int (*call)(const char*, void*, int) = NULL;
  return gpukeeper_find_("gpukeeper_agent_register_pool", &call) ? call(name, pool, device)
                                                                 : -ENOSYS;
}

/* The range lies in one allocation, and shows for as long as that does. */
static inline int gpukeeper_register_buffer(const char* name, const void* address, uint64_t bytes) {
  int (*call)(const char*, const void*, uint64_t) = NULL;
  return gpukeeper_find_("gpukeeper_agent_register_buffer", &call) ? call(name, address, bytes)
                                                                   : -ENOSYS;
}

/* Unregister it before what it uses is destroyed, at exit too. */
static inline int gpukeeper_register_callback(const char* name, gpukeeper_release_fn callback,
                                              void* user_data) {
  int (*call)(const char*, gpukeeper_release_fn, void*) = NULL;
  return gpukeeper_find_("gpukeeper_agent_register_callback", &call)
             ? call(name, callback, user_data)
             : -ENOSYS;
}

/* Waits until the agent has done with the pool or callback, so hold no lock that the callback
 * takes. Anything that is not a handle is ignored. */
static inline void gpukeeper_unregister(int handle) {
  void (*call)(int) = NULL;
  if (gpukeeper_find_("gpukeeper_agent_unregister", &call)) call(handle);
}

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,google-*,readability-identifier-naming,concurrency-mt-unsafe,bugprone-multi-level-implicit-pointer-conversion)
 */

#endif /* GPUKEEPER_SERVER_AGENT_INCLUDE_GPUKEEPER_AGENT_H_ */
