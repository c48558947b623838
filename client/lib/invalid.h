#ifndef GPUKEEPER_CLIENT_LIB_INVALID_H_
#define GPUKEEPER_CLIENT_LIB_INVALID_H_

#include <string_view>

#include "gpukeeper/errors.h"

namespace gpukeeper::internal {

// A caller's mistake, with the reason that the daemon would give.
inline absl::Status Invalid(std::string_view why) {
  return MakeError(absl::StatusCode::kInvalidArgument, why, "INVALID_ARGUMENT");
}

}  // namespace gpukeeper::internal

#endif  // GPUKEEPER_CLIENT_LIB_INVALID_H_
