#ifndef GPUKEEPER_CLIENT_CLI_REPORT_H_
#define GPUKEEPER_CLIENT_CLI_REPORT_H_

#include <string>

#include "absl/status/status.h"
#include "gpukeeper/v1/error.pb.h"

namespace gpukeeper::cli {

// For JSON output. A status without a reason gets its code's name.
v1::Error ToError(const absl::Status& status);

// The same error, with `prefix` before its message. OK stays OK.
absl::Status Prefixed(const std::string& prefix, const absl::Status& status);

// Prints an error to standard error. Returns the exit code.
int Report(const absl::Status& status, bool json);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_REPORT_H_
