#ifndef GPUKEEPER_CLIENT_CLI_RUN_COMMAND_H_
#define GPUKEEPER_CLIENT_CLI_RUN_COMMAND_H_

#include <string>
#include <vector>

#include "client/cli/lease_options.h"

namespace gpukeeper::cli {

// `gpukeeper run`, which calls the daemon only for a lease. Without one it becomes the command.
class RunCommand {
 public:
  explicit RunCommand(const Command& program);
  RunCommand(const RunCommand&) = delete;
  RunCommand& operator=(const RunCommand&) = delete;

  bool chosen() const { return app_->parsed(); }

  bool leases() const { return memory_->count() > 0; }

  // Sets the agent's variables, before any thread starts. Throws a CLI::ParseError.
  void SetEnvironment(const std::vector<std::string>& command, const std::string& address) const;

  // Runs the command under a lease, and leaves its exit code in `code`.
  Action Leased(const std::vector<std::string>& command, int& code) const;

 private:
  CLI::App* app_ = nullptr;
  std::vector<std::string> allow_;
  LeaseOptions lease_options_;
  CLI::Option* memory_ = nullptr;
};

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_RUN_COMMAND_H_
