#ifndef GPUKEEPER_SERVER_DAEMON_STATE_COLUMNS_H_
#define GPUKEEPER_SERVER_DAEMON_STATE_COLUMNS_H_

#include <chrono>
#include <optional>
#include <string>

#include "server/daemon/state/database.h"
#include "server/daemon/state/node_record.h"

namespace gpukeeper {

// Conversions to and from a column's value. Times are nanoseconds since 1970.

inline Database::Value ValueOf(std::optional<unsigned> number) {
  return number ? Database::Value(int64_t{*number}) : Database::Value();
}

inline Database::Value ValueOf(WallTime time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

template <typename T = int64_t>
std::optional<T> NumberIn(const Database::Value& value) {
  const auto* number = std::get_if<int64_t>(&value);
  return number ? std::optional(static_cast<T>(*number)) : std::nullopt;
}

inline std::string TextIn(const Database::Value& value) {
  const auto* text = std::get_if<std::string>(&value);
  return text ? *text : "";
}

inline WallTime TimeIn(const Database::Value& value) {
  return WallTime(std::chrono::nanoseconds(NumberIn(value).value_or(0)));
}

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_STATE_COLUMNS_H_
