#ifndef GPUKEEPER_SERVER_DAEMON_ADMISSION_SURVEYOR_H_
#define GPUKEEPER_SERVER_DAEMON_ADMISSION_SURVEYOR_H_

#include <memory>
#include <string>

#include "server/daemon/admission/room.h"
#include "server/daemon/devices/gpu.h"
#include "server/daemon/processes/host.h"
#include "server/daemon/state/records.h"

namespace gpukeeper {

// Reads a GPU's Room. Whatever changes during a reading makes it show less room, never more.
class Surveyor {
 public:
  // Tenants cost readings of /proc, so they are left out where no promise depends on them.
  enum class Tenants { kIfNeeded, kAlways };

  Surveyor(const Records& records, Host& host) : records_(&records), host_(&host) {}

  bool HasPromises(const std::string& gpu) const;
  // The leases are those at the moment of return. own_bytes is left at 0.
  Async<Room> Measure(std::shared_ptr<Gpu> gpu, Tenants tenants) const;

 private:
  void AddSuspended(const std::string& gpu, std::vector<Tenant>& tenants) const;
  // Returns Room::traced.
  asio::awaitable<bool> Trace(std::vector<Tenant>& tenants) const;

  const Records* records_;
  Host* host_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_ADMISSION_SURVEYOR_H_
