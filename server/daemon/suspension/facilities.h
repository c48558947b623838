#ifndef GPUKEEPER_SERVER_DAEMON_SUSPENSION_FACILITIES_H_
#define GPUKEEPER_SERVER_DAEMON_SUSPENSION_FACILITIES_H_

#include "server/daemon/events/event_log.h"
#include "server/daemon/monitor/sampler.h"
#include "server/daemon/processes/reclaim.h"
#include "server/daemon/workers/launcher.h"

namespace gpukeeper {

// The libraries that suspensions and leases are built on.
struct Facilities {
  Loop& loop;
  Records& records;
  EventLog& events;
  Inventory& inventory;
  Launcher& launcher;
  Host& host;
  Admission& admission;
  Agents& agents;
  ProcessTable& processes;
  Sampler& sampler;
  CountReclaimed count_reclaimed;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_SUSPENSION_FACILITIES_H_
