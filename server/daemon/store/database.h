#ifndef GPUKEEPER_SERVER_DAEMON_STORE_DATABASE_H_
#define GPUKEEPER_SERVER_DAEMON_STORE_DATABASE_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/base/error.h"
#include "core/base/owned.h"

struct sqlite3;

namespace gpukeeper {

// An open SQLite file. Its calls block. For one thread at a time.
class Database {
 public:
  using Value = std::variant<std::monostate, int64_t, std::string>;
  using Row = std::vector<Value>;

  // Creates the file if there is none.
  static Result<Database> Open(const std::filesystem::path& file);

  // The error for a file that is corrupt, or is no database.
  static Error Damage();
  static bool IsDamage(const Error& error);

  // Runs one statement. Fails with kInUse if another process has the file, or kStorageFailed.
  Result<std::vector<Row>> Run(const std::string& sql, const Row& parameters = {}) const;
  // Runs several statements.
  Result<> RunScript(const char* sql) const;

  // Undoes all that `work` ran if it or the commit fails.
  Result<> InTransaction(const std::function<Result<>()>& work) const;

 private:
  explicit Database(sqlite3* handle);
  std::unexpected<Error> Failure() const;

  sqlite3* handle_;
  Cleanup close_;
};

template <typename T = int64_t>
std::optional<T> NumberIn(const Database::Value& value) {
  const auto* number = std::get_if<int64_t>(&value);
  return number ? std::optional(static_cast<T>(*number)) : std::nullopt;
}

inline std::string TextIn(const Database::Value& value) {
  const auto* text = std::get_if<std::string>(&value);
  return text ? *text : "";
}

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_STORE_DATABASE_H_
