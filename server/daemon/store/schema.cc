#include "server/daemon/store/schema.h"

#include <array>

#include "server/daemon/store/checked_rows.h"

namespace gpukeeper {
namespace {

// "GPUK", in SQLite's header.
constexpr int64_t kApplicationId = 0x4750554B;
constexpr int64_t kFirstVersionWithChecksums = 2;

// Each leads from one version to the next, and the first from an empty file to version 1. Never
// change one that has been released. A new table needs a `checksum` column.
//
// A process is "PID-START". Times are nanoseconds since 1970, `ttl` is in nanoseconds, and `due` in
// those of CLOCK_MONOTONIC. A lease without a limit has NULL there. Lists have commas between.
constexpr auto kMigrations = std::to_array<const char*>({
    R"(
CREATE TABLE devices (uuid TEXT PRIMARY KEY, nvml_index INTEGER, model TEXT NOT NULL,
  pci_address TEXT NOT NULL) STRICT;
CREATE TABLE cordons (uuid TEXT PRIMARY KEY, reason TEXT NOT NULL, time INTEGER NOT NULL) STRICT;
CREATE TABLE faults (uuid TEXT, reason TEXT, xid INTEGER, message TEXT NOT NULL,
  count INTEGER NOT NULL, first_time INTEGER NOT NULL, last_time INTEGER NOT NULL,
  PRIMARY KEY (uuid, reason)) STRICT;
CREATE TABLE detachment (boot_id TEXT NOT NULL) STRICT;
CREATE TABLE boot (boot_id TEXT NOT NULL) STRICT;
CREATE TABLE leases (id TEXT PRIMARY KEY, state INTEGER NOT NULL, device TEXT NOT NULL,
  size_bytes INTEGER NOT NULL, ttl INTEGER NOT NULL, process TEXT, pod_uid TEXT NOT NULL,
  token TEXT NOT NULL, batch_id TEXT NOT NULL, request TEXT NOT NULL, create_time INTEGER NOT NULL,
  error_reason INTEGER, error_message TEXT, driver_error TEXT, available_bytes INTEGER,
  shortfall_bytes INTEGER) STRICT;
CREATE TABLE lease_members (lease TEXT, process TEXT, PRIMARY KEY (lease, process)) STRICT;
CREATE TABLE room_steps (lease TEXT, position INTEGER, kind INTEGER NOT NULL,
  process TEXT NOT NULL, freed_bytes INTEGER NOT NULL, PRIMARY KEY (lease, position)) STRICT;
CREATE TABLE suspensions (process TEXT PRIMARY KEY, state INTEGER NOT NULL, device TEXT NOT NULL,
  size_bytes INTEGER NOT NULL, start_time INTEGER NOT NULL, due INTEGER, lease TEXT NOT NULL,
  error_reason INTEGER, error_message TEXT, driver_error TEXT, available_bytes INTEGER,
  shortfall_bytes INTEGER) STRICT;
)",
    R"(
ALTER TABLE leases ADD must_fit_again INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD limit_bytes INTEGER;
ALTER TABLE leases ADD has_had_gate INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD owner TEXT NOT NULL DEFAULT '';
ALTER TABLE leases ADD owner_uid INTEGER;
ALTER TABLE leases ADD by_user INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD priority INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD lent_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD holder_allows_suspend INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD slurm_job_id INTEGER NOT NULL DEFAULT 0;
ALTER TABLE leases ADD may_wait INTEGER NOT NULL DEFAULT 0;
ALTER TABLE suspensions ADD asleep INTEGER NOT NULL DEFAULT 0;
CREATE TABLE queue (id TEXT PRIMARY KEY, ids TEXT NOT NULL, tokens TEXT NOT NULL,
  batch_id TEXT NOT NULL, devices TEXT NOT NULL, size_bytes INTEGER NOT NULL, limit_bytes INTEGER,
  ttl INTEGER NOT NULL, process TEXT, pod_uid TEXT NOT NULL, may_reclaim INTEGER NOT NULL,
  may_suspend TEXT NOT NULL, owner TEXT NOT NULL, owner_uid INTEGER, by_user INTEGER NOT NULL,
  priority INTEGER NOT NULL, spread INTEGER NOT NULL, create_time INTEGER NOT NULL,
  times_passed INTEGER NOT NULL, holder_allows_suspend INTEGER NOT NULL,
  slurm_job_id INTEGER NOT NULL, checksum INTEGER) STRICT;
ALTER TABLE devices ADD checksum INTEGER;
ALTER TABLE cordons ADD checksum INTEGER;
ALTER TABLE faults ADD checksum INTEGER;
ALTER TABLE detachment ADD checksum INTEGER;
ALTER TABLE boot ADD checksum INTEGER;
ALTER TABLE leases ADD checksum INTEGER;
ALTER TABLE lease_members ADD checksum INTEGER;
ALTER TABLE room_steps ADD checksum INTEGER;
ALTER TABLE suspensions ADD checksum INTEGER;
)",
});
constexpr int64_t kSchemaVersion = std::ssize(kMigrations);

Result<Database::Value> ReadPragma(const Database& database, const std::string& name) {
  GK_ASSIGN(const std::vector<Database::Row> rows, database.Run("PRAGMA " + name));
  return rows.empty() ? Database::Value() : rows[0].at(0);
}

}  // namespace

Result<> CreateSchema(const Database& database) {
  GK_TRY(database.Run(std::format("PRAGMA application_id = {}", kApplicationId)));
  return Migrate(database, 0);
}

Result<int64_t> CheckFile(const Database& database) {
  GK_ASSIGN(const Database::Value application, ReadPragma(database, "application_id"));
  GK_ASSIGN(const Database::Value stored_version, ReadPragma(database, "user_version"));
  const int64_t version = NumberIn(stored_version).value_or(0);
  if (NumberIn(application) != kApplicationId || version < 1)
    return Fail(Reason::kStorageFailed, "it is empty, or another program's");
  if (version > kSchemaVersion)
    return Fail(Reason::kUnsupported, "it has schema version {}, and this release knows {}",
                version, kSchemaVersion);
  GK_ASSIGN(const Database::Value verdict, ReadPragma(database, "integrity_check"));
  if (TextIn(verdict) != "ok") return Fail(Reason::kStorageFailed, "it is damaged");
  if (version >= kFirstVersionWithChecksums) GK_TRY(VerifyChecksums(database));
  return version;
}

Result<> Migrate(const Database& database, int64_t version) {
  if (version == kSchemaVersion) return {};
  for (; version < kSchemaVersion; ++version) GK_TRY(database.RunScript(kMigrations.at(version)));
  GK_TRY(database.Run(std::format("PRAGMA user_version = {}", kSchemaVersion)));
  return RewriteChecksums(database);
}

}  // namespace gpukeeper
