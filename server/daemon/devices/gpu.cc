#include "server/daemon/devices/gpu.h"

namespace gpukeeper {

Async<nvml::Identity> Gpu::Identify() {
  if (!identity_) {
    GK_CO_ASSIGN(identity_, co_await Read(&nvml::Nvml::ReadIdentity));
  }
  co_return *identity_;
}

std::unexpected<Error> Gpu::Unresponsive() const {
  return Fail(
      Reason::kDeviceUnresponsive,
      "GPU {} has not answered for {}. Try again, and look for NVRM lines in the kernel log.",
      index_, std::chrono::round<std::chrono::seconds>(thread_.delay()));
}

}  // namespace gpukeeper
