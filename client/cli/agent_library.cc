#include "client/cli/agent_library.h"

#include <format>
#include <string>
#include <system_error>

#include "common/text.h"

namespace gpukeeper::cli {
namespace {

constexpr const char* kAgentFile = "libgpukeeper_agent.so";

}  // namespace

absl::StatusOr<std::filesystem::path> PackagedAgent() {
  std::filesystem::path agent =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" /
      kAgentFile;
  if (std::error_code error; std::filesystem::exists(agent, error)) return agent;
  return absl::InvalidArgumentError(agent.string() +
                                    " is missing. Keep the package's bin and lib folders together");
}

absl::StatusOr<std::filesystem::path> AgentToInject() {
  const std::string taken = ReadVariable(kInjectionVariable);
  if (taken.empty() || taken.ends_with(kAgentFile)) return PackagedAgent();
  return absl::InvalidArgumentError(std::format(
      "{} is already '{}', and CUDA loads only one library. Unset it, or do without the agent",
      kInjectionVariable, taken));
}

}  // namespace gpukeeper::cli
