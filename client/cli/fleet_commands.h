#ifndef GPUKEEPER_CLIENT_CLI_FLEET_COMMANDS_H_
#define GPUKEEPER_CLIENT_CLI_FLEET_COMMANDS_H_

#include <string>
#include <vector>

#include "client/cli/command.h"
#include "gpukeeper/fit.h"

namespace gpukeeper::cli {

// `--fleet`, and `fit`, which without it looks at one node.
class FleetCommands {
 public:
  explicit FleetCommands(const Command& program);
  FleetCommands(const FleetCommands&) = delete;
  FleetCommands& operator=(const FleetCommands&) = delete;

  bool chosen() const { return !addresses_.empty() || fit_->parsed(); }

  // In place of running the chosen `action` on one daemon. Shows every node that answers. Returns
  // the first failure on one of those, or else why another is missing. `fit` needs only one place.
  absl::Status Run(const Action& action, ConnectionOptions connection, bool json) const;

 private:
  const CLI::App* program_;
  CLI::App* fit_;
  std::vector<std::string> addresses_;
  bool allows_empty_ = false;
  Demand demand_;
  bool always_survey_ = false;
};

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_FLEET_COMMANDS_H_
