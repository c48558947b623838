#ifndef GPUKEEPER_SERVER_DAEMON_MONITOR_DEVICE_READER_H_
#define GPUKEEPER_SERVER_DAEMON_MONITOR_DEVICE_READER_H_

#include <memory>
#include <vector>

#include "server/daemon/devices/gpu.h"
#include "server/daemon/monitor/device_status.h"

namespace gpukeeper {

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

#endif  // GPUKEEPER_SERVER_DAEMON_MONITOR_DEVICE_READER_H_
