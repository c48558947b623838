#include "gpukeeper/errors.h"

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"

namespace gpukeeper {
namespace {

constexpr absl::string_view kReasonKey = "gpukeeper/reason";
constexpr absl::string_view kDriverErrorKey = "gpukeeper/driver_error";
constexpr absl::string_view kAvailableKey = "gpukeeper/available_bytes";
constexpr absl::string_view kShortfallKey = "gpukeeper/shortfall_bytes";
constexpr absl::string_view kUnknownHostKey = "gpukeeper/unknown_host";

std::string Payload(const absl::Status& status, absl::string_view key) {
  return std::string(status.GetPayload(key).value_or(absl::Cord()));
}

}  // namespace

std::string ErrorReason(const absl::Status& status) { return Payload(status, kReasonKey); }

std::string DriverError(const absl::Status& status) { return Payload(status, kDriverErrorKey); }

bool IsUnknownHost(const absl::Status& status) {
  return status.GetPayload(kUnknownHostKey).has_value();
}

absl::Status WithUnknownHost(absl::Status status) {
  status.SetPayload(kUnknownHostKey, absl::Cord());
  return status;
}

std::optional<MemoryShortage> ShortageOf(const absl::Status& status) {
  MemoryShortage shortage;
  if (absl::SimpleAtoi(Payload(status, kAvailableKey), &shortage.available_bytes) &&
      absl::SimpleAtoi(Payload(status, kShortfallKey), &shortage.shortfall_bytes))
    return shortage;
  return std::nullopt;
}

absl::Status WithShortage(absl::Status status, MemoryShortage shortage) {
  status.SetPayload(kAvailableKey, absl::Cord(std::to_string(shortage.available_bytes)));
  status.SetPayload(kShortfallKey, absl::Cord(std::to_string(shortage.shortfall_bytes)));
  return status;
}

absl::Status MakeError(absl::StatusCode code, absl::string_view message, absl::string_view reason,
                       absl::string_view driver_error) {
  absl::Status status(code, message);
  if (!reason.empty()) status.SetPayload(kReasonKey, absl::Cord(reason));
  if (!driver_error.empty()) status.SetPayload(kDriverErrorKey, absl::Cord(driver_error));
  return status;
}

}  // namespace gpukeeper
