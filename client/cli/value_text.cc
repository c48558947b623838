#include "client/cli/value_text.h"

#include <stdexcept>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "common/units.h"
#include "google/protobuf/util/json_util.h"
#include "google/protobuf/util/time_util.h"

namespace gpukeeper::cli {

std::string InWords(std::string_view enum_name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(enum_name), {{"_", " "}});
}

std::string AsTyped(std::string_view enum_name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(enum_name), {{"_", "-"}});
}

std::string YesNo(bool value) { return value ? "yes" : "no"; }

std::string TimeOf(const google::protobuf::Timestamp& time) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S", absl::FromUnixSeconds(time.seconds()),
                          absl::LocalTimeZone());
}

int64_t SecondsSince(const google::protobuf::Timestamp& time) {
  return std::max<int64_t>(0,
                           (google::protobuf::util::TimeUtil::GetCurrentTime() - time).seconds());
}

std::string InSeconds(int64_t seconds) {
  return seconds == 0 ? "0s" : FormatDuration(std::chrono::seconds(seconds));
}

std::string IdOf(const std::string& name) { return name.substr(name.rfind('/') + 1); }

std::string BytesIf(bool present, uint64_t bytes) { return present ? FormatBytes(bytes) : "-"; }

std::string ToJson(const google::protobuf::Message& message, bool one_line) {
  std::string json;
  const absl::Status status =
      google::protobuf::util::MessageToJsonString(message, &json, {.add_whitespace = !one_line});
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
  return json.substr(0, json.find_last_not_of('\n') + 1);
}

}  // namespace gpukeeper::cli
