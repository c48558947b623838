#ifndef GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_ERRORS_H_
#define GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_ERRORS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace gpukeeper {

// The reasons that only the library gives, both UNAVAILABLE. After the second, the daemon may have
// done what was asked.
inline constexpr absl::string_view kCannotConnect = "CANNOT_CONNECT";
inline constexpr absl::string_view kConnectionLost = "CONNECTION_LOST";

// The daemon's stable reason for an error, such as "OUT_OF_MEMORY". Empty if it gave none.
std::string ErrorReason(const absl::Status& status);

// The driver's name for it, such as "CUDA_ERROR_OUT_OF_MEMORY". Empty if it came from elsewhere.
std::string DriverError(const absl::Status& status);

// Whether a lookup has found that a name has no addresses, and has not merely failed.
bool IsUnknownHost(const absl::Status& status);
absl::Status WithUnknownHost(absl::Status status);

// By how much a lease or a resumption did not fit.
struct MemoryShortage {
  uint64_t available_bytes = 0;
  uint64_t shortfall_bytes = 0;
};
// Empty for any other error.
std::optional<MemoryShortage> ShortageOf(const absl::Status& status);
absl::Status WithShortage(absl::Status status, MemoryShortage shortage);

// An error as the library returns them, for use with the mock.
absl::Status MakeError(absl::StatusCode code, absl::string_view message, absl::string_view reason,
                       absl::string_view driver_error = "");

}  // namespace gpukeeper

#endif  // GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_ERRORS_H_
