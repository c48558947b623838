#ifndef GPUKEEPER_CORE_CUDA_DEVICE_H_
#define GPUKEEPER_CORE_CUDA_DEVICE_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/cuda/context.h"
#include "core/cuda/driver.h"
#include "core/cuda/properties.h"

namespace gpukeeper::cuda {

// One GPU. Thread-safe. As in the CUDA runtime, calls that need a context make the device's
// primary one and keep it, here until Reset or the end of this object.
class Device {
 public:
  Device(const Driver& driver, int ordinal, CUdevice handle)
      : driver_(&driver), ordinal_(ordinal), handle_(handle) {}

  const Driver& driver() const { return *driver_; }
  int ordinal() const { return ordinal_; }
  CUdevice handle() const { return handle_; }

  // Cached after the first success. Neither makes a context.
  Result<DeviceProperties> Properties();
  Result<std::string> Name();

  // The primary context, made if need be.
  Result<ContextRef> Primary();

  // Makes this the calling thread's device, for the CUDA runtime too.
  Result<> MakeCurrent();

  // These use the thread's context if it is on this device, and otherwise the primary one.
  Result<MemoryInfo> Memory();
  Result<> Synchronize();

  // Ends this process's primary context; other processes are untouched. Destroy its streams,
  // buffers and modules first. Pools, with their settings and allocations, outlive it.
  Result<> Reset();

 private:
  Result<ContextRef> ContextInUse();

  const Driver* driver_;
  int ordinal_;
  CUdevice handle_;
  std::mutex mutex_;
  std::optional<DeviceProperties> properties_;
  std::optional<PrimaryContext> primary_;
};

// The GPUs that CUDA shows this process. Thread-safe.
class Devices {
 public:
  static Result<Devices> Open(const Driver& driver);

  int count() const { return static_cast<int>(devices_.size()); }
  Result<Device*> Get(int ordinal) const;
  Result<Device*> FindByUuid(std::string_view uuid) const;

  // The calling thread's device, as cudaGetDevice has it: that of its context, or else device 0.
  Result<Device*> Current() const;

 private:
  explicit Devices(const Driver& driver) : driver_(&driver) {}

  const Driver* driver_;
  std::vector<std::unique_ptr<Device>> devices_;
};

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_DEVICE_H_
