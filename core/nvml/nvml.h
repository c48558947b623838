#ifndef GPUKEEPER_CORE_NVML_NVML_H_
#define GPUKEEPER_CORE_NVML_NVML_H_

#include <nvml.h>

#include <memory>
#include <string>
#include <string_view>

#include "core/base/error.h"
#include "core/base/shared_library.h"
#include "core/nvml/readings.h"

namespace gpukeeper::nvml {

#define GPUKEEPER_NVML_FUNCTIONS(X)         \
  X(DeviceGetComputeMode)                   \
  X(DeviceGetComputeRunningProcesses_v3)    \
  X(DeviceGetGraphicsRunningProcesses_v3)   \
  X(DeviceGetMPSComputeRunningProcesses_v3) \
  X(DeviceGetCount_v2)                      \
  X(DeviceGetHandleByIndex_v2)              \
  X(DeviceGetMemoryInfo_v2)                 \
  X(DeviceGetName)                          \
  X(DeviceGetPciInfo_v3)                    \
  X(DeviceGetUUID)                          \
  X(Init_v2)                                \
  X(Shutdown)                               \
  X(SystemGetCudaDriverVersion_v2)          \
  X(SystemGetDriverVersion)

// NVML, loaded and initialized. It reads GPUs without a CUDA context and changes nothing.
// Thread-safe. Any call can block for good when a GPU fails.
class Nvml {
 public:
  static constexpr const char* kLibrary = "libnvidia-ml.so.1";

  // Fails with kDriverNotFound, kDriverMismatch, kDriverTooOld, kDriverSymbolMissing or
  // kDriverAccessDenied, and leaves nothing loaded, so that a later try sees a new driver.
  static Result<std::unique_ptr<Nvml>> Load(const std::string& library = kLibrary);

  // Whether the library is gpukeeper-sim's, whatever state its driver is in.
  static bool IsSimulated(const std::string& library = kLibrary);

  Result<DriverInfo> ReadDriverInfo() const;
  Result<unsigned> CountDevices() const;

  // `index` is NVML's, as nvidia-smi shows it. A reading that the GPU lacks is kUnsupported.
  Result<Identity> ReadIdentity(unsigned index) const;
  Result<Memory> ReadMemory(unsigned index) const;
  Result<ComputeMode> ReadComputeMode(unsigned index) const;
  Result<Processes> ReadProcesses(unsigned index) const;

 private:
  struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define GPUKEEPER_DECLARE(name) EntryPoint<decltype(&nvml##name)> name{"nvml" #name};
    GPUKEEPER_NVML_FUNCTIONS(GPUKEEPER_DECLARE)
#undef GPUKEEPER_DECLARE
  };

  explicit Nvml(SharedLibrary library);
  Result<nvmlDevice_t> Open(unsigned index) const;

  SharedLibrary library_;
  Api api_;
  Cleanup shutdown_;
};

}  // namespace gpukeeper::nvml

#endif  // GPUKEEPER_CORE_NVML_NVML_H_
