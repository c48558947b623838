#ifndef GPUKEEPER_CORE_CUDA_CONTEXT_H_
#define GPUKEEPER_CORE_CUDA_CONTEXT_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/base/owned.h"
#include "core/cuda/driver.h"
#include "core/cuda/limits.h"

namespace gpukeeper::cuda {

class Device;

struct MemoryInfo {
  uint64_t free_bytes = 0;
  uint64_t total_bytes = 0;
};

// Keeps a context current on this thread, then restores the one before.
using ContextScope = Cleanup;

// A borrowed context. Its calls work from any thread and leave that thread's context as it was.
class ContextRef {
 public:
  ContextRef(const Driver& driver, CUcontext handle, CUdevice device)
      : driver_(&driver), handle_(handle), device_(device) {}

  const Driver& driver() const { return *driver_; }
  CUcontext handle() const { return handle_; }
  CUdevice device() const { return device_; }

  [[nodiscard]] Result<ContextScope> Enter() const;

  Result<unsigned> ApiVersion() const;
  Result<unsigned> Flags() const;
  Result<MemoryInfo> Memory() const;
  Result<> Synchronize() const;

  // The driver rounds and clamps what is set, so read it back.
  Result<uint64_t> Get(Limit limit) const;
  Result<> Set(Limit limit, uint64_t value) const;
  // Leaves out the limits that the GPU does not support.
  Result<Limits> GetLimits() const;

  // Driver::Call and Driver::CallLater, with this context current.
  template <typename Entry, typename... Args>
  Result<> Call(std::string_view attempt, Entry entry, Args... args) const {
    GK_ASSIGN(const ContextScope scope, Enter());
    return driver_->Call(attempt, entry, args...);
  }
  template <typename Entry, typename... Args>
  Cleanup CallLater(const char* attempt, Entry entry, Args... args) const {
    return Cleanup([=, *this] { driver_->ReportCleanup(Call(attempt, entry, args...)); });
  }

 private:
  const Driver* driver_;
  CUcontext handle_;
  CUdevice device_;
};

// A context of our own, destroyed with this object.
class Context : public Owned<ContextRef> {
  using Owned::Owned;
};

// A share in the device's primary context, which ends when the last one does.
class PrimaryContext : public Owned<ContextRef> {
  using Owned::Owned;
};

// `flags` are CUctx_flags. The default waits for the GPU without spinning a core.
Result<Context> CreateContext(const Device& device, unsigned flags = CU_CTX_SCHED_BLOCKING_SYNC);

// Makes the primary context if it is not active, at a cost of some 500 MiB of device memory.
Result<PrimaryContext> RetainPrimaryContext(const Device& device);
Result<bool> IsPrimaryContextActive(const Device& device);
// Fails with kNotFound where RetainPrimaryContext would make one.
Result<PrimaryContext> ShareActivePrimaryContext(const Device& device);

// The calling thread's context, if it has one.
Result<std::optional<ContextRef>> CurrentContext(const Driver& driver);

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_CONTEXT_H_
