#ifndef GPUKEEPER_CLIENT_CLI_PROCESS_NAMES_H_
#define GPUKEEPER_CLIENT_CLI_PROCESS_NAMES_H_

#include <string>

#include "client/cli/invocation.h"

namespace gpukeeper::cli {

inline constexpr const char* kProcessHelp = "On the host, or the process's full name";

// From "4242", "pid-4242" or a full name, each with or without the start time.
std::string ProcessName(const std::string& text);

// The same, with the start time: the daemon is asked for it if the text has none.
absl::StatusOr<std::string> FindProcess(Invocation& cli, const std::string& text);

std::string PidIn(const std::string& name);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_PROCESS_NAMES_H_
