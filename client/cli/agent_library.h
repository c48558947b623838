#ifndef GPUKEEPER_CLIENT_CLI_AGENT_LIBRARY_H_
#define GPUKEEPER_CLIENT_CLI_AGENT_LIBRARY_H_

#include <filesystem>

#include "absl/status/statusor.h"

namespace gpukeeper::cli {

// The variable that names the one library which CUDA loads into a process.
inline constexpr const char* kInjectionVariable = "CUDA_INJECTION64_PATH";

// The agent in this program's package.
absl::StatusOr<std::filesystem::path> PackagedAgent();

// The same, for a job that inherits this process's variables. Fails if those name another library.
absl::StatusOr<std::filesystem::path> AgentToInject();

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_AGENT_LIBRARY_H_
