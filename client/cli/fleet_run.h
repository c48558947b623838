#ifndef GPUKEEPER_CLIENT_CLI_FLEET_RUN_H_
#define GPUKEEPER_CLIENT_CLI_FLEET_RUN_H_

#include <vector>

#include "client/cli/command.h"
#include "gpukeeper/fleet.h"

namespace gpukeeper::cli {

// Runs a command that knows one daemon on each live node, and prints its output under the node's
// name. Returns the first failure on a live node. `action` runs on several threads at once, so it
// must not change its arguments.
absl::Status RunOnEach(const Action& action, const std::vector<Fleet::NodePtr>& nodes, bool json);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_FLEET_RUN_H_
