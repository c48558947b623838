#ifndef GPUKEEPER_SERVER_DAEMON_OBSERVE_USAGE_METER_H_
#define GPUKEEPER_SERVER_DAEMON_OBSERVE_USAGE_METER_H_

#include <map>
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
  struct ProcessUse {
    // What no lease has been charged for.
    uint64_t bytes = 0;
    const LeaseRecord* lease = nullptr;
  };
  // One device, over one step of time.
  struct Sample {
    const DeviceStatus* device;
    std::chrono::sys_time<std::chrono::hours> hour;
    double seconds;
    std::map<pid_t, ProcessUse> processes;

    double Amount(uint64_t bytes) const;
  };

  void ChargeLease(const LeaseRecord& lease, Sample& sample) const;
  void ChargeTheRest(const Sample& sample, std::set<uid_t>& met_users) const;

  const Sampler* sampler_;
  const Records* records_;
  const ProcessTracker* tracker_;
  UserDirectory* users_;
  History* history_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_OBSERVE_USAGE_METER_H_
