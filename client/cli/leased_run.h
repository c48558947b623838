#ifndef GPUKEEPER_CLIENT_CLI_LEASED_RUN_H_
#define GPUKEEPER_CLIENT_CLI_LEASED_RUN_H_

#include <chrono>
#include <string>
#include <vector>

#include "client/cli/lease_options.h"

namespace gpukeeper::cli {

// Leases memory, for up to `wait` if there is no room, runs the command on it, and releases it.
// Returns the command's exit code.
absl::StatusOr<int> RunLeased(Invocation& cli, LeaseOptions lease_options,
                              std::vector<std::string> command);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_LEASED_RUN_H_
