#ifndef GPUKEEPER_CLIENT_CLI_FLEET_TEXT_H_
#define GPUKEEPER_CLIENT_CLI_FLEET_TEXT_H_

#include <string>
#include <vector>

#include "gpukeeper/fleet.h"

namespace gpukeeper::cli {

// How a fleet is shown.

// "gpu-7 (10.0.0.7:9470)".
std::string TitleOf(const FleetNode& node);
// The status, with the node's name before its message.
absl::Status About(const FleetNode& node, const absl::Status& status);

// One node's entry. `response` is JSON, or empty.
std::string JsonOf(const FleetNode& node, const absl::Status& status, const std::string& response);
void PrintJsonOfNodes(const std::vector<std::string>& entries);

// One table for all nodes. Returns false for a command that the view alone cannot answer.
bool ShowFromView(const std::string& command, const std::vector<Fleet::NodePtr>& nodes, bool json);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_FLEET_TEXT_H_
