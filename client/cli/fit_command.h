#ifndef GPUKEEPER_CLIENT_CLI_FIT_COMMAND_H_
#define GPUKEEPER_CLIENT_CLI_FIT_COMMAND_H_

#include <vector>

#include "gpukeeper/fit.h"

namespace gpukeeper::cli {

// Lists where the demand fits. Nodes are asked about reclaiming only if it fits nowhere now, or
// with `always_survey`. RESOURCE_EXHAUSTED if there is no place.
absl::Status ShowFit(const std::vector<Fleet::NodePtr>& nodes, Demand demand, bool always_survey,
                     bool json);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_FIT_COMMAND_H_
