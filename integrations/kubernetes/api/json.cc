#include "integrations/kubernetes/api/json.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "google/protobuf/util/json_util.h"

namespace gpukeeper::kubernetes {

using google::protobuf::Value;

absl::StatusOr<Json> Json::Parse(std::string_view text) {
  const auto value = std::make_shared<Value>();
  ABSL_RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(text, value.get()));
  return Json(value);
}

Json Json::operator[](const std::string& key) const {
  const auto& fields = value_->struct_value().fields();
  const auto found = fields.find(key);
  return Json({value_, found == fields.end() ? &Value::default_instance() : &found->second});
}

bool Json::exists() const {
  return value_->kind_case() != Value::KIND_NOT_SET && !value_->has_null_value();
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  for (const Value& item : value_->list_value().values()) items.push_back(Json({value_, &item}));
  return items;
}

std::optional<int64_t> Json::integer() const {
  const double number = value_->number_value();
  if (!value_->has_number_value() || number != std::floor(number) || std::abs(number) > 0x1p53)
    return std::nullopt;
  return static_cast<int64_t>(number);
}

std::vector<std::string> Json::keys() const {
  std::vector<std::string> keys;
  for (const auto& field : value_->struct_value().fields()) keys.push_back(field.first);
  std::ranges::sort(keys);
  return keys;
}

std::string Json::Describe() const {
  if (value_->has_string_value() || !exists()) return text();
  std::string json;
  google::protobuf::util::MessageToJsonString(*value_, &json).IgnoreError();
  return json;
}

size_t CountJsonValues(std::string_view text) {
  size_t count = 1;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      in_string = !in_string;
    } else if (!in_string && (text[i] == ',' || text[i] == '[' || text[i] == '{')) {
      ++count;
    }
  }
  return count;
}

}  // namespace gpukeeper::kubernetes
