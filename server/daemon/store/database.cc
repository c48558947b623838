#include "server/daemon/store/database.h"

#include <sqlite3.h>

namespace gpukeeper {
namespace {

int Bind(sqlite3_stmt* statement, int place, const Database::Value& value) {
  if (const auto* number = std::get_if<int64_t>(&value))
    return sqlite3_bind_int64(statement, place, *number);
  if (const auto* text = std::get_if<std::string>(&value))
    return sqlite3_bind_text64(statement, place, text->data(), text->size(), SQLITE_STATIC,
                               SQLITE_UTF8);
  return sqlite3_bind_null(statement, place);
}

Database::Value Column(sqlite3_stmt* statement, int column) {
  const int type = sqlite3_column_type(statement, column);
  if (type == SQLITE_NULL) return {};
  if (type == SQLITE_INTEGER) return int64_t{sqlite3_column_int64(statement, column)};
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
  return std::string(text, text + sqlite3_column_bytes(statement, column));
}

}  // namespace

Database::Database(sqlite3* handle)
    : handle_(handle), close_([handle] { sqlite3_close(handle); }) {}

Result<Database> Database::Open(const std::filesystem::path& file) {
  sqlite3* handle = nullptr;
  const int code =
      sqlite3_open_v2(file.c_str(), &handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  Database database(handle);
  if (code != SQLITE_OK) return database.Failure();
  return database;
}

Result<std::vector<Database::Row>> Database::Run(const std::string& sql,
                                                 const Row& parameters) const {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(handle_, sql.c_str(), -1, &statement, nullptr) != SQLITE_OK)
    return Failure();
  const Cleanup finalize([statement] { sqlite3_finalize(statement); });
  int place = 0;
  for (const Value& parameter : parameters) {
    if (Bind(statement, ++place, parameter) != SQLITE_OK) return Failure();
  }
  std::vector<Row> rows;
  int code = SQLITE_OK;
  while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
    Row& row = rows.emplace_back();
    for (int column = 0; column < sqlite3_column_count(statement); ++column)
      row.push_back(Column(statement, column));
  }
  if (code != SQLITE_DONE) return Failure();
  return rows;
}

Result<> Database::RunScript(const char* sql) const {
  if (sqlite3_exec(handle_, sql, nullptr, nullptr, nullptr) != SQLITE_OK) return Failure();
  return {};
}

Result<> Database::InTransaction(const std::function<Result<>()>& work) const {
  GK_TRY(Run("BEGIN IMMEDIATE"));
  const Cleanup undo([this] {
    if (sqlite3_get_autocommit(handle_) == 0) std::ignore = Run("ROLLBACK");
  });
  GK_TRY(work());
  GK_TRY(Run("COMMIT"));
  return {};
}

Error Database::Damage() { return {Reason::kStorageFailed, sqlite3_errstr(SQLITE_CORRUPT)}; }

bool Database::IsDamage(const Error& error) {
  return error == Damage() || error.message == sqlite3_errstr(SQLITE_NOTADB) ||
         error.message.starts_with("malformed");
}

std::unexpected<Error> Database::Failure() const {
  return Fail(sqlite3_errcode(handle_) == SQLITE_BUSY ? Reason::kInUse : Reason::kStorageFailed,
              "{}", sqlite3_errmsg(handle_));
}

}  // namespace gpukeeper
