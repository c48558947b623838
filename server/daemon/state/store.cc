#include "server/daemon/state/store.h"

#include <sys/stat.h>
#include <unistd.h>

#include "core/base/text_file.h"
#include "server/daemon/state/columns.h"
#include "server/daemon/state/journal_tables.h"

namespace gpukeeper {
namespace {

using Row = Database::Row;
using Value = Database::Value;

// "GPUK", in SQLite's header.
constexpr int64_t kApplicationId = 0x4750554B;

constexpr auto kSchema = {
    "CREATE TABLE devices (uuid TEXT PRIMARY KEY, nvml_index INTEGER, model TEXT NOT NULL, "
    "pci_address TEXT NOT NULL) STRICT",
    "CREATE TABLE cordons (uuid TEXT PRIMARY KEY, reason TEXT NOT NULL, time INTEGER NOT NULL) "
    "STRICT",
    "CREATE TABLE faults (uuid TEXT, reason TEXT, xid INTEGER, message TEXT NOT NULL, count "
    "INTEGER NOT NULL, first_time INTEGER NOT NULL, last_time INTEGER NOT NULL, PRIMARY KEY (uuid, "
    "reason)) STRICT",
    "CREATE TABLE detachment (boot_id TEXT NOT NULL) STRICT",
};

Result<Value> Ask(const Database& database, const char* sql) {
  GK_ASSIGN(const std::vector<Row> rows, database.Run(sql));
  return rows.empty() ? Value() : rows[0].at(0);
}

Result<> CreateSchema(const Database& database) {
  for (const char* statement : kSchema) GK_TRY(database.Run(statement));
  GK_TRY(database.Run(std::format("PRAGMA application_id = {}", kApplicationId).c_str()));
  GK_TRY(database.Run(std::format("PRAGMA user_version = {}", Store::kSchemaVersion).c_str()));
  return {};
}

// It writes only to a file that is empty.
Result<> CheckOrCreate(const Database& database) {
  GK_ASSIGN(const Value application, Ask(database, "PRAGMA application_id"));
  GK_ASSIGN(const Value version, Ask(database, "PRAGMA user_version"));
  GK_ASSIGN(const Value tables, Ask(database, "SELECT count(*) FROM sqlite_schema"));
  if (NumberIn(application) == 0 && NumberIn(version) == 0 && NumberIn(tables) == 0)
    return CreateSchema(database);
  if (NumberIn(application) != kApplicationId)
    return Fail(Reason::kStorageFailed, "it is another program's");
  if (NumberIn(version) != Store::kSchemaVersion) {
    return Fail(Reason::kUnsupported, "it has schema version {}, and this release knows {}",
                NumberIn(version).value_or(0), Store::kSchemaVersion);
  }
  GK_ASSIGN(const Value verdict, Ask(database, "PRAGMA integrity_check"));
  if (TextIn(verdict) != "ok") return Fail(Reason::kStorageFailed, "it is damaged");
  return {};
}

Result<Store::Contents> Load(const Database& database, const std::string& boot_id) {
  // The lock then lasts until the file is closed. EXTRA also syncs the folder at a commit.
  GK_TRY(database.Run("PRAGMA locking_mode = EXCLUSIVE"));
  GK_TRY(database.Run("PRAGMA synchronous = EXTRA"));
  Journal journal;
  GK_TRY(database.InTransaction([&]() -> Result<> {
    GK_TRY(CheckOrCreate(database));
    GK_ASSIGN(journal, LoadJournal(database, boot_id));
    return {};
  }));

  NodeRecord record;
  GK_ASSIGN(const auto devices,
            database.Run("SELECT uuid, nvml_index, model, pci_address FROM devices"));
  for (const Row& row : devices)
    record.devices[TextIn(row[0])] = {NumberIn<unsigned>(row[1]), TextIn(row[2]), TextIn(row[3])};
  GK_ASSIGN(const auto cordons, database.Run("SELECT uuid, reason, time FROM cordons"));
  for (const Row& row : cordons)
    record.devices[TextIn(row[0])].cordon = {TextIn(row[1]), TimeIn(row[2])};
  GK_ASSIGN(
      const auto faults,
      database.Run("SELECT uuid, reason, xid, message, count, first_time, last_time FROM faults"));
  for (const Row& row : faults) {
    record.devices[TextIn(row[0])].faults[TextIn(row[1])] = {
        NumberIn<unsigned>(row[2]), TextIn(row[3]), NumberIn<uint64_t>(row[4]).value_or(0),
        TimeIn(row[5]), TimeIn(row[6])};
  }
  GK_ASSIGN(const auto detachments, database.Run("SELECT boot_id FROM detachment"));
  for (const Row& row : detachments) record.detached_in_boot = TextIn(row[0]);
  return Store::Contents{record, journal};
}

Result<> Write(const Database& database, const NodeRecord& record) {
  for (const char* statement : {"DELETE FROM devices", "DELETE FROM cordons", "DELETE FROM faults",
                                "DELETE FROM detachment"})
    GK_TRY(database.Run(statement));
  for (const auto& [uuid, device] : record.devices) {
    GK_TRY(database.Run("INSERT INTO devices VALUES (?, ?, ?, ?)",
                        {uuid, ValueOf(device.index), device.model, device.pci_address}));
    if (device.cordon)
      GK_TRY(database.Run("INSERT INTO cordons VALUES (?, ?, ?)",
                          {uuid, device.cordon->reason, ValueOf(device.cordon->time)}));
    for (const auto& [reason, fault] : device.faults) {
      GK_TRY(database.Run(
          "INSERT INTO faults VALUES (?, ?, ?, ?, ?, ?, ?)",
          {uuid, reason, ValueOf(fault.xid), fault.message, static_cast<int64_t>(fault.count),
           ValueOf(fault.first_time), ValueOf(fault.last_time)}));
    }
  }
  if (record.detached_in_boot)
    GK_TRY(database.Run("INSERT INTO detachment VALUES (?)", {*record.detached_in_boot}));
  return {};
}

std::unexpected<Error> Refuse(const std::filesystem::path& file, const Error& cause) {
  if (cause.reason == Reason::kInUse) {
    return Fail(Reason::kInUse,
                "Another program is using {}. Stop it, or give this daemon its own --state_dir.",
                file.native());
  }
  return Fail(Reason::kStorageFailed,
              "Could not use {}: {}. It is left as it is. {}, or move it away to start without its "
              "faults, cordons and leases.",
              file.native(), cause.message,
              cause.reason == Reason::kUnsupported ? "Run the release that wrote it"
                                                   : "Check the disk and restore the file");
}

}  // namespace

std::string ReadBootId() { return ReadTextFile("/proc/sys/kernel/random/boot_id").value_or(""); }

Result<Store> Store::Open(const std::filesystem::path& folder, const std::string& boot_id) {
  std::error_code error;
  const mode_t old_mask = umask(S_IWGRP | S_IWOTH);
  const Cleanup restore_mask([old_mask] { umask(old_mask); });
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) {
    return Fail(Reason::kInvalidArgument,
                "Could not keep state in {}: {}. Pick another --state_dir.",
                Quoted(folder.native()), error.message());
  }
  const std::filesystem::path file = std::filesystem::absolute(folder, error) / "state.db";
  // It has the leases' tokens.
  umask(S_IRWXG | S_IRWXO);
  return OpenFile(file, boot_id);
}

Result<Store> Store::InMemory() { return OpenFile(":memory:", ReadBootId()); }

Result<Store> Store::OpenFile(const std::filesystem::path& file, const std::string& boot_id) {
  Result<Database> database = Database::Open(file);
  Result<Contents> found =
      database.and_then([&](const Database& opened) { return Load(opened, boot_id); });
  if (!found) return Refuse(file, found.error());
  return Store(file, *std::move(database), *std::move(found));
}

Result<> Store::Save(const std::optional<NodeRecord>& record, const JournalChanges& changes) const {
  const Result<> saved = database_.InTransaction([&]() -> Result<> {
    if (record) GK_TRY(Write(database_, *record));
    return WriteJournal(database_, changes);
  });
  if (saved) return {};
  return Fail(Reason::kStorageFailed,
              "Could not write {}: {}. The change is in force, but a restart would lose it. Check "
              "the disk: the daemon goes on trying.",
              file_.native(), saved.error().message);
}

}  // namespace gpukeeper
