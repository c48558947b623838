#ifndef GPUKEEPER_CLIENT_CLI_EXIT_CODE_H_
#define GPUKEEPER_CLIENT_CLI_EXIT_CODE_H_

#include <string_view>

#include "absl/status/status.h"

namespace gpukeeper::cli {

// Scripts test these, so they never change.
enum class ExitCode {
  kSuccess = 0,
  kOther = 1,
  kUsage = 2,
  kCannotConnect = 3,
  kNotFound = 4,
  kDenied = 5,
  kNoRoom = 6,
  kWrongState = 7,
  kTimeout = 8,
  kUnavailable = 9,
};

inline constexpr std::string_view kExitCodeHelp = R"(Exit codes:
  0 success         2 bad usage or value   4 not found   6 no memory or quota   8 timed out
  1 anything else   3 cannot connect       5 denied      7 wrong state          9 GPU, driver or agent down)";

ExitCode ExitCodeOf(const absl::Status& status);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_EXIT_CODE_H_
