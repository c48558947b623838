#ifndef GPUKEEPER_SERVER_DAEMON_GPU_DEVICE_READER_H_
#define GPUKEEPER_SERVER_DAEMON_GPU_DEVICE_READER_H_

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/nvml/readings.h"
#include "server/daemon/gpu/gpu.h"
#include "server/daemon/gpu/health.h"
#include "server/daemon/runtime/async.h"

namespace gpukeeper {

// When something was read. All are equal, so that reading the same again is no change.
struct ReadTime {
  static ReadTime Now() { return {std::chrono::system_clock::now(), Clock::now()}; }
  Clock::duration age() const { return Clock::now() - steady; }
  bool operator==(const ReadTime& /*other*/) const { return true; }

  WallTime wall;
  Clock::time_point steady;
};

template <typename T>
struct Timed {
  T value;
  ReadTime time = ReadTime::Now();

  bool operator==(const Timed&) const = default;
};

// The last that is known of a GPU or a MIG instance. device.proto explains the fields.
struct DeviceStatus {
  // As Gpu has them.
  std::string id;
  std::optional<unsigned> index;
  std::optional<nvml::Identity> identity;
  std::optional<nvml::MigInstance> instance;
  std::string parent;
  std::map<std::string, std::optional<nvml::PciPath>> paths;

  // A failure keeps these.
  std::optional<ReadTime> last_read;
  std::optional<Timed<nvml::Hardware>> hardware;
  std::optional<bool> supports_mig;
  std::optional<bool> mig_enabled;
  std::optional<bool> supports_memory;
  std::optional<bool> supports_processes;
  std::optional<bool> hears_xids;

  // It clears these.
  std::optional<Timed<nvml::Memory>> memory;
  std::optional<uint64_t> available_bytes;
  uint64_t queued_bytes = 0;
  std::optional<nvml::ComputeMode> compute_mode;
  std::optional<nvml::Processes> processes;
  std::optional<Timed<nvml::Telemetry>> telemetry;

  std::optional<Error> error;
  Health health;

  bool operator==(const DeviceStatus&) const = default;
};

// How many NVLinks that are up lead from one GPU to another.
unsigned NvLinksBetween(const DeviceStatus& from, const DeviceStatus& to);

// Reads one GPU and its MIG instances, sparing it the costly calls whose answers are still fresh.
class DeviceReader {
 public:
  // How old each part may be. Memory and the compute mode are always read.
  struct Freshness {
    Clock::duration processes;
    // Also the MIG layout.
    Clock::duration telemetry;
    Clock::duration hardware;
  };

  explicit DeviceReader(std::shared_ptr<Gpu> gpu);

  const std::shared_ptr<Gpu>& gpu() const { return gpu_; }
  // The GPU's, then its instances'. They lack health, available bytes and `hears_xids`.
  const std::vector<DeviceStatus>& statuses() const { return statuses_; }
  // One at a time. A failure is in the statuses too.
  Async<> Read(Freshness freshness);

 private:
  Async<> ReadGpu(DeviceStatus& status, Freshness freshness, bool with_processes);
  DeviceStatus LastOf(const Gpu& device) const;

  std::shared_ptr<Gpu> gpu_;
  std::vector<DeviceStatus> statuses_;
  std::optional<Clock::time_point> processes_read_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_GPU_DEVICE_READER_H_
