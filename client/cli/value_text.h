#ifndef GPUKEEPER_CLIENT_CLI_VALUE_TEXT_H_
#define GPUKEEPER_CLIENT_CLI_VALUE_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "google/protobuf/message.h"
#include "google/protobuf/timestamp.pb.h"

namespace gpukeeper::cli {

// How single values are shown.

// "POWER_CAP" as "power cap".
std::string InWords(std::string_view enum_name);
// "SET_READ_MOSTLY" as "set-read-mostly".
std::string AsTyped(std::string_view enum_name);
std::string YesNo(bool value);
// In the local time zone, to the second.
std::string TimeOf(const google::protobuf::Timestamp& time);
// Whole seconds, and never below 0.
int64_t SecondsSince(const google::protobuf::Timestamp& time);
// "0s", "14m59s".
std::string InSeconds(int64_t seconds);
// The last part of a resource name.
std::string IdOf(const std::string& name);
inline std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }
// A size for people, or "-" if it is absent.
std::string BytesIf(bool present, uint64_t bytes);

std::string ToJson(const google::protobuf::Message& message, bool one_line = false);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_VALUE_TEXT_H_
