#ifndef GPUKEEPER_SERVER_DAEMON_SUSPENSION_SUSPEND_H_
#define GPUKEEPER_SERVER_DAEMON_SUSPENSION_SUSPEND_H_

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "server/daemon/suspension/facilities.h"

namespace gpukeeper {

struct SuspendOptions {
  std::optional<std::chrono::nanoseconds> max_duration;
  std::chrono::milliseconds lock_timeout = std::chrono::seconds(10);
  // The PENDING lease that it makes room for.
  std::string lease_id;
};

struct Suspended {
  uint64_t released_bytes = 0;
  uint64_t moved_bytes = 0;
};

// Asked between steps. An error ends the work there.
using CheckWanted = std::function<Result<>()>;

// What suspending a running process would free.
Async<Suspended> EstimateSuspension(const Facilities& node, ProcessKey process);

// For a running process. If it fails and leaves a record, only the driver knows the state.
Async<Suspended> SuspendRunning(const Facilities& node, ProcessKey process, SuspendOptions options,
                                CheckWanted check_wanted);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_SUSPENSION_SUSPEND_H_
