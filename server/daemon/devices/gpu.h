#ifndef GPUKEEPER_SERVER_DAEMON_DEVICES_GPU_H_
#define GPUKEEPER_SERVER_DAEMON_DEVICES_GPU_H_

#include <memory>
#include <optional>

#include "core/nvml/nvml.h"
#include "server/daemon/async/blocking_thread.h"

namespace gpukeeper {

// One GPU, read through NVML on a thread of its own, so that a hung GPU stalls nothing else.
class Gpu {
 public:
  // A reading that takes longer fails with kDeviceUnresponsive.
  static constexpr std::chrono::seconds kPatience{2};

  Gpu(Loop& loop, std::shared_ptr<const nvml::Nvml> nvml, unsigned index)
      : nvml_(std::move(nvml)), index_(index), thread_(loop) {}

  unsigned index() const { return index_; }
  // Empty until Identify has succeeded.
  const std::optional<nvml::Identity>& identity() const { return identity_; }

  Async<nvml::Identity> Identify();
  Async<nvml::Memory> ReadMemory() { return Read(&nvml::Nvml::ReadMemory); }
  Async<nvml::ComputeMode> ReadComputeMode() { return Read(&nvml::Nvml::ReadComputeMode); }
  Async<nvml::Processes> ReadProcesses() { return Read(&nvml::Nvml::ReadProcesses); }

 private:
  template <typename T>
  Async<T> Read(Result<T> (nvml::Nvml::*reading)(unsigned) const) {
    if (thread_.delay() < kPatience) {
      const Promise<T> promise =
          thread_.Run([nvml = nvml_, index = index_, reading] { return (*nvml.*reading)(index); });
      Result<T> result = co_await promise.Wait(Clock::now() + kPatience);
      if (promise.done()) co_return result;
    }
    co_return Unresponsive();
  }

  std::unexpected<Error> Unresponsive() const;

  std::shared_ptr<const nvml::Nvml> nvml_;
  unsigned index_;
  std::optional<nvml::Identity> identity_;
  BlockingThread thread_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_DEVICES_GPU_H_
