#include "client/cli/exit_code.h"

#include "gpukeeper/errors.h"

namespace gpukeeper::cli {

ExitCode ExitCodeOf(const absl::Status& status) {
  using Code = absl::StatusCode;
  switch (status.code()) {
    case Code::kOk:
      return ExitCode::kSuccess;
    case Code::kInvalidArgument:
    case Code::kOutOfRange:
      return ExitCode::kUsage;
    case Code::kNotFound:
      return ExitCode::kNotFound;
    case Code::kPermissionDenied:
    case Code::kUnauthenticated:
      return ExitCode::kDenied;
    case Code::kResourceExhausted:
      return ExitCode::kNoRoom;
    case Code::kAlreadyExists:
    case Code::kFailedPrecondition:
      return ExitCode::kWrongState;
    case Code::kDeadlineExceeded:
      return ExitCode::kTimeout;
    case Code::kUnavailable:
      return ErrorReason(status) == kCannotConnect || ErrorReason(status) == kConnectionLost
                 ? ExitCode::kCannotConnect
                 : ExitCode::kUnavailable;
    default:
      return ExitCode::kOther;
  }
}

}  // namespace gpukeeper::cli
