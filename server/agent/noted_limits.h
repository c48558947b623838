#ifndef GPUKEEPER_SERVER_AGENT_NOTED_LIMITS_H_
#define GPUKEEPER_SERVER_AGENT_NOTED_LIMITS_H_

#include <filesystem>

namespace gpukeeper::agent {

// For a process that neither a daemon nor a sibling has given its leases: keeps it within the
// limits that the last daemon has noted, until it is given them. For the link's thread.
void ApplyNotedLimits(const std::filesystem::path& agent_socket);

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_NOTED_LIMITS_H_
