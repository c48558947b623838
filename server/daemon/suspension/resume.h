#ifndef GPUKEEPER_SERVER_DAEMON_SUSPENSION_RESUME_H_
#define GPUKEEPER_SERVER_DAEMON_SUSPENSION_RESUME_H_

#include "server/daemon/suspension/suspend.h"

namespace gpukeeper {

// Fails, with the shortage if that is why, unless a SUSPENDED process fits on its GPU now.
Async<Room> CheckRoomToResume(const Facilities& node, ProcessKey process);

// For a SUSPENDED process. If it fails and leaves it RESUMING, only the driver knows the state.
Async<> ResumeSuspended(const Facilities& node, ProcessKey process, CheckWanted check_wanted);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_SUSPENSION_RESUME_H_
