#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_DEVICE_CHOOSER_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_DEVICE_CHOOSER_H_

#include <string>
#include <vector>

#include "server/daemon/gpu/sampler.h"
#include "server/daemon/memory/placement.h"
#include "server/daemon/memory/preemptor.h"
#include "server/daemon/store/record_types.h"

namespace gpukeeper {

// A device that a lease could be on, as it has just been read.
struct CandidateGpu {
  std::string gpu;
  Result<MemorySnapshot> snapshot;
  Preemptor::Survey survey;
  // As GrantTerms::ahead_bytes.
  uint64_t ahead_bytes = 0;
};

// Chooses the devices for a request, by their health and by what the lease would cost on each.
class DeviceChooser {
 public:
  DeviceChooser(const Inventory& inventory, Sampler& sampler)
      : inventory_(&inventory), sampler_(&sampler) {}

  // The UUIDs of those that are schedulable now, in order. Fails if they are too few.
  Async<std::vector<std::string>> FindCandidates(LeaseRequest request, Deadline deadline) const;
  // Fails with kNotSchedulable and the cause.
  Result<> CheckSchedulable(const std::string& gpu) const;
  // Gives each of a request's drafts a device, and the room steps that it would take there. Fails
  // with the shortage of the last device that would be needed.
  Result<> AssignDevices(const std::vector<CandidateGpu>& candidates,
                         std::vector<LeaseRecord>& drafts, bool spread) const;

 private:
  const Inventory* inventory_;
  Sampler* sampler_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_DEVICE_CHOOSER_H_
