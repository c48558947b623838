#ifndef GPUKEEPER_SERVER_AGENT_LEASE_LINK_H_
#define GPUKEEPER_SERVER_AGENT_LEASE_LINK_H_

#include <filesystem>
#include <mutex>

#include "core/base/error.h"
#include "core/base/owned.h"

namespace gpukeeper::agent {

// Asks the daemon behind `agent_socket` for this process's leases, and gives them to the gate. It
// waits for as long as that daemon lives. For the link's thread.
Result<> JoinLeases(const std::filesystem::path& agent_socket);

// The two ends of the message in which a process is given its leases. Neither waits.
Result<> SendLeases(int socket);
Result<> ReceiveLeases(int socket);

// Held while the process has descriptors that a forked child would not know to close.
std::mutex& MutexOfNewLeases();

// Whether the daemon that last answered is still there.
bool HasJoined();

// What the job frees while the result lives counts as lent. Its end brings the holds to their
// targets, so that NVML shows only what the job itself has.
Cleanup GiveCachesBack();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_LEASE_LINK_H_
