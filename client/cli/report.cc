#include "client/cli/report.h"

#include <iostream>
#include <optional>
#include <utility>

#include "client/cli/exit_code.h"
#include "client/cli/terminal.h"
#include "client/cli/value_text.h"
#include "gpukeeper/errors.h"

namespace gpukeeper::cli {

v1::Error ToError(const absl::Status& status) {
  v1::Error error;
  error.set_reason(ErrorReason(status).empty() ? absl::StatusCodeToString(status.code())
                                               : ErrorReason(status));
  error.set_message(status.message());
  error.set_driver_error(DriverError(status));
  if (const std::optional<MemoryShortage> shortage = ShortageOf(status)) {
    error.set_available_bytes(shortage->available_bytes);
    error.set_shortfall_bytes(shortage->shortfall_bytes);
  }
  return error;
}

absl::Status Prefixed(const std::string& prefix, const absl::Status& status) {
  absl::Status prefixed(status.code(), prefix + std::string(status.message()));
  status.ForEachPayload(
      [&](std::string_view key, const absl::Cord& value) { prefixed.SetPayload(key, value); });
  return prefixed;
}

int Report(const absl::Status& status, bool json) {
  if (!status.ok() && json) {
    std::cerr << ToJson(ToError(status)) << '\n';
  } else if (!status.ok()) {
    const std::string from_driver =
        DriverError(status).empty() ? "" : " (" + DriverError(status) + ")";
    std::cerr << Render({"gpukeeper:", Color::kRed}, stderr) << ' '
              << Render(std::string(status.message()) + from_driver, stderr) << '\n';
  }
  return std::to_underlying(ExitCodeOf(status));
}

}  // namespace gpukeeper::cli
