#include "client/lib/error_info.h"

#include <string>
#include <vector>

#include "google/protobuf/unknown_field_set.h"

namespace gpukeeper::internal {
namespace {

// The values of a string or message field. The google.rpc messages are read this way, since a
// program that links its own copy of them could not link a second.
std::vector<std::string> Fields(const std::string& message, int number) {
  std::vector<std::string> values;
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(message)) return values;
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    if (field.number() == number &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED) {
      values.emplace_back(field.length_delimited());
    }
  }
  return values;
}

std::string Field(const std::string& message, int number) {
  const std::vector<std::string> values = Fields(message, number);
  return values.empty() ? "" : values.back();
}

}  // namespace

ErrorInfo ReadErrorInfo(const std::string& status) {
  constexpr int kDetails = 3;   // Of Status.
  constexpr int kReason = 1;    // Of ErrorInfo.
  constexpr int kMetadata = 3;  // Of ErrorInfo.
  constexpr int kKey = 1;       // Of Any, and of a map's entry.
  constexpr int kValue = 2;
  ErrorInfo info;
  for (const std::string& any : Fields(status, kDetails)) {
    if (!Field(any, kKey).ends_with("/google.rpc.ErrorInfo")) continue;
    info.reason = Field(Field(any, kValue), kReason);
    for (const std::string& entry : Fields(Field(any, kValue), kMetadata))
      info.metadata[Field(entry, kKey)] = Field(entry, kValue);
  }
  return info;
}

}  // namespace gpukeeper::internal
