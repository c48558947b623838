#ifndef GPUKEEPER_SERVER_AGENT_OPTIONS_H_
#define GPUKEEPER_SERVER_AGENT_OPTIONS_H_

#include <chrono>
#include <expected>
#include <optional>
#include <string>

namespace gpukeeper::agent {

// The agent's environment variables.
struct Options {
  // Read at the first call, which must be on the workload's thread: it may change them later.
  static const Options& Get();

  // Empty for the default ones.
  std::string socket;
  std::string allow;
  // An empty GPUKEEPER_ALLOW allows nothing, and one that is not set the daemon's default.
  bool sets_allow = false;
  std::string lease_tokens;
  bool log = false;
  bool is_in_pod = false;
  // As FindRankVariable gives it.
  std::string rank_variable;
  // GPUKEEPER_WAIT if it is set, or what is wrong with it.
  std::expected<std::optional<std::chrono::milliseconds>, std::string> max_wait;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_OPTIONS_H_
