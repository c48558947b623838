#include "server/daemon/store/state_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "absl/log/log.h"
#include "core/base/bytes.h"
#include "core/base/text_file.h"
#include "server/daemon/store/schema.h"
#include "server/daemon/store/tables.h"

namespace gpukeeper {
namespace {

// Returns an empty file's descriptor. Only its owner may read it, since it will hold tokens.
int CreateDraft(const std::string& draft) {
  for (const std::string& leftover : {draft, draft + "-journal"}) unlink(leftover.c_str());
  return open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

// Under another name first, so that a state.db is either whole or damaged.
Result<> CreateFile(const std::string& file, const std::string& boot_id,
                    const StateFile::Contents& contents) {
  const std::string draft = file + ".new";
  if (const int made = CreateDraft(draft); made < 0 || close(made) != 0)
    return FailWithErrno("create it");
  GK_ASSIGN(const Database database, Database::Open(draft));
  GK_TRY(database.InTransaction([&]() -> Result<> {
    GK_TRY(CreateSchema(database));
    GK_TRY(EnterBoot(database, boot_id));
    GK_TRY(WriteNode(database, contents.node));
    const Journal& journal = contents.journal;
    return WriteJournal(database, {{journal.leases.begin(), journal.leases.end()},
                                   {journal.suspensions.begin(), journal.suspensions.end()},
                                   {journal.queue.begin(), journal.queue.end()}});
  }));
  // SQLite would play the journal of a file that was moved away into this one.
  std::ignore = std::rename((file + "-journal").c_str(), (file + "-journal.old").c_str());
  if (std::rename(draft.c_str(), file.c_str()) != 0) return FailWithErrno("create it");
  return {};
}

// A commit that changes no row succeeds on a full disk too, so this tries a real write.
Result<> CheckRoomBeside(const std::string& file) {
  const std::string draft = file + ".new";
  const int made = CreateDraft(draft);
  const int error = made < 0 ? errno : posix_fallocate(made, 0, 64 * kKiB);
  if (made >= 0) close(made);
  unlink(draft.c_str());
  if (error == 0) return {};
  return Fail(Reason::kStorageFailed, "{}", std::generic_category().message(error));
}

// Opens the file, and keeps it locked. It is migrated only if all of it can be read and `accept`
// takes the contents.
Result<Database> LoadFile(const std::filesystem::path& file, const std::string& boot_id,
                          const std::function<Result<>(StateFile::Contents)>& accept) {
  GK_ASSIGN(Database database, Database::Open(file));
  GK_TRY(database.RunScript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = EXTRA"));
  GK_ASSIGN(const int64_t version, CheckFile(database));
  GK_TRY(database.InTransaction([&]() -> Result<> {
    GK_TRY(Migrate(database, version));
    GK_TRY(EnterBoot(database, boot_id));
    StateFile::Contents contents;
    GK_ASSIGN(contents.node, LoadNode(database));
    GK_ASSIGN(contents.journal, LoadJournal(database));
    return accept(std::move(contents));
  }));
  return database;
}

bool IsMissing(const std::filesystem::path& file) {
  std::error_code error;
  return std::filesystem::symlink_status(file, error).type() ==
         std::filesystem::file_type::not_found;
}

// All zero if there is none.
StateFile::FileStat FileStatOf(const std::filesystem::path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return {};
  return {status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec,
          status.st_mtim.tv_nsec};
}

std::unexpected<Error> RefuseFile(const std::filesystem::path& file, const Error& cause) {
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

template <typename Key, typename Record>
void ApplyChanges(const std::map<Key, std::optional<Record>>& changes,
                  std::map<Key, Record>& records) {
  for (const auto& [key, record] : changes) {
    records.erase(key);
    if (record) records.emplace(key, *record);
  }
}

}  // namespace

std::string ReadBootId() { return ReadTextFile("/proc/sys/kernel/random/boot_id").value_or(""); }

Result<StateFile> StateFile::Open(const std::filesystem::path& folder, const std::string& boot_id) {
  std::error_code error;
  const mode_t old_mask = umask(S_IWGRP | S_IWOTH);
  std::filesystem::create_directories(folder, error);
  umask(old_mask);
  if (!error && access(folder.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) {
    return Fail(Reason::kInvalidArgument,
                "Could not keep state in {}: {}. Pick another --state_dir.",
                Quoted(folder.native()), error.message());
  }
  StateFile store(std::filesystem::absolute(folder, error) / "state.db", boot_id);
  if (const Result<> created =
          IsMissing(store.file_) ? CreateFile(store.file_, boot_id, {}) : Result<>();
      !created) {
    return Fail(Reason::kStorageFailed, "Could not create {}: {}. Check the disk.",
                store.file_.native(), created.error().message);
  }
  store.database_ = LoadFile(store.file_, boot_id, [&](Contents found) {
    store.contents_ = std::move(found);
    return Result<>();
  });
  if (!store.database_) return RefuseFile(store.file_, store.database_.error());
  store.last_stat_ = FileStatOf(store.file_);
  return store;
}

Result<StateFile> StateFile::InMemory() {
  StateFile store("", "");
  store.database_ = Database::Open(":memory:");
  GK_TRY(store.database_.and_then(CreateSchema));
  return store;
}

Result<> StateFile::Save(const std::optional<NodeRecord>& record, const JournalChanges& changes) {
  // SQLite would go on committing to a file that has no name, or over what is left of one.
  if (!database_ || FileStatOf(file_) != last_stat_) GK_TRY(Reopen());
  Result<> saved = Write(record, changes);
  if (saved && last_write_failed_) saved = CheckRoomBeside(file_);
  last_write_failed_ = !saved;
  if (saved) return {};
  return Fail(Reason::kStorageFailed,
              "Could not write {}: {}. Changes are in force, but a restart would lose them. Check "
              "the disk: the daemon goes on trying.",
              file_.native(), saved.error().message);
}

Result<> StateFile::Reopen() {
  // Closes the old one, whose lock and cache no longer say anything about the file.
  database_ = std::unexpected(Error());
  if (IsMissing(file_)) {
    mkdir(file_.parent_path().c_str(), S_IRWXU);
    if (const Result<> created = CreateFile(file_, boot_id_, contents_); !created) {
      return Fail(
          Reason::kStorageFailed,
          "{} is gone, and cannot be written anew: {} Check the disk: the daemon goes on trying.",
          file_.native(), created.error().message);
    }
    LOG(WARNING) << file_.native() << " was gone, and has been written anew.";
  }
  database_ = LoadFile(file_, boot_id_, [this](const Contents& found) {
    return found == contents_ ? Result<>() : Fail(Reason::kStorageFailed, "it holds other records");
  });
  last_stat_ = FileStatOf(file_);
  if (database_) return {};
  return Fail(Reason::kStorageFailed,
              "Another program has changed {}: {}. It is left as it is. Move it away, and the "
              "daemon writes it anew.",
              file_.native(), database_.error().message);
}

Result<> StateFile::Write(const std::optional<NodeRecord>& record, const JournalChanges& changes) {
  if (!record && changes.leases.empty() && changes.suspensions.empty() && changes.queue.empty())
    return {};
  const Result<> committed = database_->InTransaction([&]() -> Result<> {
    if (record) GK_TRY(WriteNode(*database_, *record));
    return WriteJournal(*database_, changes);
  });
  const FileStat written = FileStatOf(file_);
  if (written.device == last_stat_.device && written.inode == last_stat_.inode)
    last_stat_ = written;
  GK_TRY(committed);
  if (record) contents_.node = *record;
  ApplyChanges(changes.leases, contents_.journal.leases);
  ApplyChanges(changes.suspensions, contents_.journal.suspensions);
  ApplyChanges(changes.queue, contents_.journal.queue);
  return {};
}

}  // namespace gpukeeper
