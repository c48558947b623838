#ifndef GPUKEEPER_SERVER_DAEMON_OBSERVE_USAGE_METER_H_
#define GPUKEEPER_SERVER_DAEMON_OBSERVE_USAGE_METER_H_

#include <set>

#include "server/daemon/jobs/user_directory.h"
#include "server/daemon/observe/history.h"
#include "server/daemon/observe/process_tracker.h"

namespace gpukeeper {

// Charges memory to owners, pods and devices once a second, from the sampler's readings.
class UsageMeter {
 public:
  UsageMeter(const Sampler& sampler, const Records& records, const ProcessTracker& tracker,
             UserDirectory& users, History& history)
      : sampler_(&sampler),
        records_(&records),
        tracker_(&tracker),
        users_(&users),
        history_(&history) {}

  // Never ends.
  Async<> Run();

 private:
  // Returns the users that it has met.
  std::set<uid_t> Charge(const DeviceStatus& device, std::chrono::duration<double> time) const;

  const Sampler* sampler_;
  const Records* records_;
  const ProcessTracker* tracker_;
  UserDirectory* users_;
  History* history_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_OBSERVE_USAGE_METER_H_
