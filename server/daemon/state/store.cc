#include "server/daemon/state/store.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "core/base/text_file.h"
#include "server/daemon/state/columns.h"
#include "server/daemon/state/journal_tables.h"
#include "server/daemon/state/node_tables.h"

namespace gpukeeper {
namespace {

using Value = Database::Value;

// "GPUK", in SQLite's header.
constexpr int64_t kApplicationId = 0x4750554B;

Result<Value> Ask(const Database& database, const char* sql) {
  GK_ASSIGN(const std::vector<Database::Row> rows, database.Run(sql));
  return rows.empty() ? Value() : rows[0].at(0);
}

Result<> CreateSchema(const Database& database) {
  return database.InTransaction([&]() -> Result<> {
    GK_TRY(CreateNodeTables(database));
    GK_TRY(CreateJournalTables(database));
    GK_TRY(database.Run(std::format("PRAGMA application_id = {}", kApplicationId).c_str()));
    GK_TRY(database.Run(std::format("PRAGMA user_version = {}", Store::kSchemaVersion).c_str()));
    return {};
  });
}

// Under another name first, so that a state.db without a schema is always a damaged one.
Result<> CreateFile(const std::string& file) {
  const std::string draft = file + ".new";
  for (const std::string& leftover : {draft, draft + "-journal"}) unlink(leftover.c_str());
  GK_TRY(Database::Open(draft).and_then(CreateSchema));
  // SQLite would play that of a file that was moved away into this one.
  std::ignore = std::rename((file + "-journal").c_str(), (file + "-journal.old").c_str());
  if (std::rename(draft.c_str(), file.c_str()) != 0) return FailWithErrno("create it");
  return {};
}

Result<> Check(const Database& database) {
  GK_ASSIGN(const Value application, Ask(database, "PRAGMA application_id"));
  GK_ASSIGN(const Value version, Ask(database, "PRAGMA user_version"));
  if (NumberIn(application) != kApplicationId)
    return Fail(Reason::kStorageFailed, "it is empty, or another program's");
  if (NumberIn(version) != Store::kSchemaVersion) {
    return Fail(Reason::kUnsupported, "it has schema version {}, and this release knows {}",
                NumberIn(version).value_or(0), Store::kSchemaVersion);
  }
  GK_ASSIGN(const Value verdict, Ask(database, "PRAGMA integrity_check"));
  if (TextIn(verdict) != "ok") return Fail(Reason::kStorageFailed, "it is damaged");
  return {};
}

// Nothing is written unless all of it can be read.
Result<Store::Contents> Load(const Database& database, const std::string& boot_id) {
  // The lock then lasts until the file is closed.
  GK_TRY(database.Run("PRAGMA locking_mode = EXCLUSIVE"));
  GK_TRY(database.Run("PRAGMA synchronous = EXTRA"));
  GK_TRY(Check(database));
  Store::Contents contents;
  GK_TRY(database.InTransaction([&]() -> Result<> {
    GK_ASSIGN(contents.node, LoadNode(database));
    GK_ASSIGN(contents.journal, LoadJournal(database, boot_id));
    return {};
  }));
  return contents;
}

// All zero if there is none.
Store::Footprint FootprintOf(const std::filesystem::path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return {};
  return {status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec,
          status.st_mtim.tv_nsec};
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
  if (std::filesystem::symlink_status(file, error).type() ==
      std::filesystem::file_type::not_found) {
    if (const Result<> created = CreateFile(file); !created) {
      return Fail(Reason::kStorageFailed, "Could not create {}: {}. Check the disk.", file.native(),
                  created.error().message);
    }
  }
  Result<Database> database = Database::Open(file);
  Result<Contents> found =
      database.and_then([&](const Database& opened) { return Load(opened, boot_id); });
  if (!found) return Refuse(file, found.error());
  Store store(file, *std::move(database), *std::move(found));
  store.footprint_ = FootprintOf(file);
  return store;
}

Result<Store> Store::InMemory() {
  GK_ASSIGN(Database database, Database::Open(":memory:"));
  GK_TRY(CreateSchema(database));
  return Store("", std::move(database), {});
}

Result<> Store::Save(const std::optional<NodeRecord>& record, const JournalChanges& changes) {
  // SQLite would go on committing to a file that has no name, or over what is left of one.
  if (FootprintOf(file_) != footprint_) {
    return Fail(Reason::kStorageFailed,
                "Another program has removed or changed {}, which is left as it is. Nothing more "
                "can be saved: restart the daemon.",
                file_.native());
  }
  const Result<> saved = database_.InTransaction([&]() -> Result<> {
    if (record) GK_TRY(WriteNode(database_, *record));
    return WriteJournal(database_, changes);
  });
  const Footprint written = FootprintOf(file_);
  if (written.device == footprint_.device && written.inode == footprint_.inode)
    footprint_ = written;
  if (saved) return {};
  return Fail(Reason::kStorageFailed,
              "Could not write {}: {}. The change is in force, but a restart would lose it. Check "
              "the disk: the daemon goes on trying.",
              file_.native(), saved.error().message);
}

}  // namespace gpukeeper
