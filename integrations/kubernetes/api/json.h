#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_API_JSON_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_API_JSON_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/json/json_string.h"
#include "google/protobuf/struct.pb.h"

namespace gpukeeper::kubernetes {

// A part of a JSON document, which it keeps alive. Whatever is missing or of another type is empty.
class Json {
 public:
  static absl::StatusOr<Json> Parse(std::string_view text);

  Json operator[](const std::string& key) const;
  bool exists() const;
  const std::string& text() const { return value_->string_value(); }
  // Empty unless it is a whole number that a double holds exactly.
  std::optional<int64_t> integer() const;
  bool is_true() const { return value_->bool_value(); }
  bool is_object() const { return value_->has_struct_value(); }
  std::vector<Json> items() const;
  // An object's, in order.
  std::vector<std::string> keys() const;
  // A string's text, and anything else as JSON.
  std::string Describe() const;

 private:
  explicit Json(std::shared_ptr<const google::protobuf::Value> value) : value_(std::move(value)) {}

  std::shared_ptr<const google::protobuf::Value> value_;
};

// No fewer than the values in a JSON text. It does not parse the text, and allocates nothing.
size_t CountJsonValues(std::string_view text);

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_API_JSON_H_
