#ifndef GPUKEEPER_CORE_NVML_NVML_H_
#define GPUKEEPER_CORE_NVML_NVML_H_

#include <chrono>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "core/nvml/api.h"
#include "core/nvml/readings.h"
#include "core/nvml/xid_queue.h"

namespace gpukeeper::nvml {

// NVML, loaded and initialized. It reads GPUs without a CUDA context and changes nothing.
// Thread-safe. Any call can block for good when a GPU fails.
class Nvml {
 public:
  static constexpr const char* kLibrary = "libnvidia-ml.so.1";

  // Fails with kDriverNotFound, kDriverMismatch, kDriverTooOld, kDriverSymbolMissing or
  // kDriverAccessDenied, and leaves nothing loaded, so that a later try sees a new driver.
  static Result<std::unique_ptr<Nvml>> Load(const std::string& library = kLibrary);
  // If the library is gpukeeper-sim's, whatever state its driver is in: what stands for /dev.
  static std::optional<std::string> SimulatedDeviceFolder(const std::string& library = kLibrary);

  Result<DriverInfo> ReadDriverInfo() const;
  Result<unsigned> CountDevices() const;

  // IfAvailable tells a reading that the device lacks from a failure.
  Result<Memory> ReadMemory(const Position& position) const;
  Result<Processes> ReadProcesses(const Position& position) const;

  // The rest are for whole GPUs.
  Result<Identity> ReadIdentity(const Position& position) const;
  Result<ComputeMode> ReadComputeMode(const Position& position) const;
  Result<MigLayout> ReadMigLayout(const Position& position) const;
  Result<Telemetry> ReadTelemetry(const Position& position) const;
  Result<Hardware> ReadHardware(const Position& position) const;
  // The pids that the driver's samples show to have had GPU work within that time.
  Result<std::set<int>> ReadWorking(const Position& position,
                                    std::chrono::microseconds within) const;
  Result<PciPath> ReadPath(const Position& from, const Position& to) const;
  // This object must outlive the queue.
  Result<Owned<XidQueue>> ListenForXids(const Position& position) const;

 private:
  explicit Nvml(SharedLibrary library);
  Result<nvmlDevice_t> Open(const Position& position) const;

  SharedLibrary library_;
  Api api_;
  bool has_long_process_info_ = false;
  Cleanup shutdown_;
};

}  // namespace gpukeeper::nvml

#endif  // GPUKEEPER_CORE_NVML_NVML_H_
