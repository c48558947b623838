#include "simulator/cli/workload.h"

#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <format>
#include <numeric>
#include <print>
#include <vector>

namespace gpukeeper::sim {
namespace {

// Calls the driver until a call fails, and keeps that first failure.
class Driver {
 public:
  const std::expected<void, std::string>& status() const { return status_; }

  template <typename Function, typename... Args>
  void Call(const char* name, Args... args) {
    if (!status_) return;
    const auto function = Find<Function>(name);
    if (function == nullptr) {
      status_ = std::unexpected(
          "no usable CUDA driver; try 'gpukeeper-sim run DIR -- gpukeeper-sim workload'");
    } else if (const CUresult code = function(args...); code != CUDA_SUCCESS) {
      const char* error = nullptr;
      Find<decltype(&cuGetErrorName)>("cuGetErrorName")(code, &error);
      status_ = std::unexpected(
          std::format("{} failed with {}", name, error ? error : "an unknown error"));
    }
  }

 private:
  template <typename Function>
  Function Find(const char* name) const {
    return reinterpret_cast<Function>(library_ ? dlsym(library_, name) : nullptr);
  }

  void* library_ = dlopen("libcuda.so.1", RTLD_NOW);
  std::expected<void, std::string> status_;
};

// The second macro sees the name after cuda.h has added its version.
#define CALL(name, ...) CALL_VERSIONED(name __VA_OPT__(, ) __VA_ARGS__)
#define CALL_VERSIONED(name, ...) driver.Call<decltype(&(name))>(#name __VA_OPT__(, ) __VA_ARGS__)

void FillCache(Driver& driver, CUdevice device, uint64_t bytes) {
  CUmemoryPool pool = nullptr;
  uint64_t never_release = UINT64_MAX;
  CUdeviceptr scratch = 0;
  CALL(cuDeviceGetDefaultMemPool, &pool, device);
  CALL(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &never_release);
  CALL(cuMemAllocAsync, &scratch, bytes, nullptr);
  CALL(cuMemFreeAsync, scratch, nullptr);
  CALL(cuCtxSynchronize);
}

}  // namespace

std::expected<void, std::string> RunWorkload(const WorkloadOptions& options) {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigaddset(&stop, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);

  Driver driver;
  CUdevice device = 0;
  CUcontext context = nullptr;
  CALL(cuInit, 0);
  CALL(cuDeviceGet, &device, options.device);
  CALL(cuDevicePrimaryCtxRetain, &context, device);
  CALL(cuCtxSetCurrent, context);

  // Only the start is written, since simulated memory costs host memory once touched.
  std::vector<uint8_t> written(std::min<uint64_t>(options.live_bytes, 1 << 16));
  std::ranges::iota(written, 1);
  CUdeviceptr live = 0;
  if (!written.empty()) CALL(cuMemAlloc, &live, options.live_bytes);
  if (!written.empty()) CALL(cuMemcpyHtoD, live, written.data(), written.size());
  if (options.cached_bytes > 0) FillCache(driver, device, options.cached_bytes);
  if (!driver.status()) return driver.status();

  std::println("Workload {} is ready: {} MiB live, {} MiB cached.", getpid(),
               options.live_bytes >> 20, options.cached_bytes >> 20);
  std::ignore = std::fflush(stdout);
  const timespec period{.tv_sec = options.period.count() / 1000,
                        .tv_nsec = options.period.count() % 1000 * 1'000'000};
  for (bool stops = false; !stops && driver.status();) {
    stops = sigtimedwait(&stop, nullptr, options.period.count() > 0 ? &period : nullptr) > 0;
    if (!stops && errno == EINTR) continue;
    std::vector<uint8_t> read(written.size());
    if (!read.empty()) CALL(cuMemcpyDtoH, read.data(), live, read.size());
    if (driver.status() && read != written) return std::unexpected("the live data has changed");
  }
  return driver.status();
}

}  // namespace gpukeeper::sim
