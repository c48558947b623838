#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_HEADROOM_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_HEADROOM_H_

#include <chrono>

#include "server/agent/hooks/request.h"

namespace gpukeeper::agent {

inline constexpr std::chrono::milliseconds kRoomPollPeriod{2};

// Sends a request that the gate does not count. Some take a little device memory all the same, as
// a context's channels do. On a full GPU this makes headroom for them from the process's holds.
// A job that is only starting, and has no hold, asks the daemon for it.
// Within a lease or during a restore, it repeats one that is refused until there is room.
int SendOther(const KernelRequest& request, bool is_restoring);

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_HEADROOM_H_
