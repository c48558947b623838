#include "server/daemon/store/history_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <ranges>
#include <set>

#include "absl/log/log.h"

namespace gpukeeper {
namespace {

// Later releases must open this. `hour` counts from 1970, and amounts are in MiB times seconds.
constexpr int64_t kHistoryVersion = 1;
constexpr const char* kHistorySchema = R"(
CREATE TABLE IF NOT EXISTS events (kind INTEGER, sequence INTEGER, instance TEXT NOT NULL,
  device TEXT NOT NULL, parent TEXT NOT NULL, event BLOB NOT NULL, PRIMARY KEY (kind, sequence)) STRICT;
CREATE TABLE IF NOT EXISTS usage (hour INTEGER, owner TEXT, job TEXT, device TEXT,
  leased INTEGER NOT NULL, used INTEGER NOT NULL, idle INTEGER NOT NULL,
  PRIMARY KEY (hour, owner, job, device)) STRICT, WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS pods (uid TEXT PRIMARY KEY, name TEXT NOT NULL) STRICT, WITHOUT ROWID;
PRAGMA user_version = 1;
)";

Database::Value Rounded(double amount) { return int64_t{std::llround(amount)}; }

Result<> SaveEvents(const Database& database, const std::vector<StoredEvent>& events) {
  std::set<int64_t> kinds;
  for (const StoredEvent& event : events) {
    kinds.insert(event.kind);
    GK_TRY(database.Run("INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?, ?, CAST(? AS BLOB))",
                        {int64_t{event.kind}, static_cast<int64_t>(event.sequence),
                         event.instance_id, event.gpu, event.parent, event.bytes}));
  }
  for (const int64_t kind : kinds) {
    GK_TRY(database.Run(
        "DELETE FROM events WHERE kind = ?1 AND sequence <= (SELECT sequence FROM events "
        "WHERE kind = ?1 ORDER BY sequence DESC LIMIT 1 OFFSET ?2)",
        {kind, int64_t{HistoryFile::kMaxEventsPerKind}}));
  }
  return {};
}

}  // namespace

Result<Database> HistoryFile::OpenAndCheck() const {
  close(open(file_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  GK_ASSIGN(Database database, Database::Open(file_));
  // A commit outlasts a crash of the daemon, without a wait for the disk.
  GK_TRY(database.RunScript(
      "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL"));
  GK_ASSIGN(const auto version, database.Run("PRAGMA user_version"));
  if (NumberIn(version.at(0).at(0)) > kHistoryVersion)
    return Fail(Reason::kUnsupported, "it is of a later release");
  GK_ASSIGN(const auto verdict, database.Run("PRAGMA quick_check"));
  if (TextIn(verdict.at(0).at(0)) != "ok") return std::unexpected(Database::Damage());
  GK_TRY(database.RunScript(kHistorySchema));
  return database;
}

Result<const Database*> HistoryFile::Open() {
  if (database_ && access(file_.c_str(), F_OK) == 0) return &*database_;
  database_.reset();
  Result<Database> opened = OpenAndCheck();
  if (!opened && Database::IsDamage(opened.error())) {
    const std::string aside = file_.native() + ".damaged";
    LOG(ERROR) << file_.native() << " is damaged. Moving it to " << aside
               << ", and starting a new history.";
    for (const char* suffix : {"", "-wal"})
      std::ignore = std::rename((file_.native() + suffix).c_str(), (aside + suffix).c_str());
    opened = OpenAndCheck();
  }
  if (!opened)
    return Fail(Reason::kStorageFailed, "Cannot use {}: {}.", file_.native(),
                opened.error().message);
  return &database_.emplace(*std::move(opened));
}

Result<std::vector<StoredEvent>> HistoryFile::LoadEvents() {
  GK_ASSIGN(const Database* database, Open());
  GK_ASSIGN(
      const auto rows,
      database->Run(
          "SELECT sequence, kind, instance, device, parent, event FROM events ORDER BY sequence"));
  std::vector<StoredEvent> events;
  events.reserve(rows.size());
  for (const Database::Row& row : rows)
    events.push_back({NumberIn<uint64_t>(row[0]).value_or(0), NumberIn<int>(row[1]).value_or(0),
                      TextIn(row[2]), TextIn(row[3]), TextIn(row[4]), TextIn(row[5])});
  return events;
}

Result<> HistoryFile::Save(const HistoryChanges& changes) {
  GK_ASSIGN(const Database* database, Open());
  return database->InTransaction([&]() -> Result<> {
    GK_TRY(SaveEvents(*database, changes.events));
    for (const auto& [key, amounts] : changes.usage) {
      GK_TRY(database->Run(
          "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
          "leased = leased + excluded.leased, used = used + excluded.used, idle = idle + "
          "excluded.idle",
          {int64_t{key.hour.time_since_epoch().count()}, key.owner, key.job, key.gpu,
           Rounded(amounts.leased), Rounded(amounts.used), Rounded(amounts.idle)}));
    }
    for (const auto& [uid, name] : changes.pod_names)
      GK_TRY(database->Run("INSERT OR REPLACE INTO pods VALUES (?, ?)", {uid, name}));
    return changes.usage.empty() ? Result<>()
                                 : DropOldUsage(*database, changes.usage.rbegin()->first);
  });
}

// Once an hour, since it reads the whole table.
Result<> HistoryFile::DropOldUsage(const Database& database, const UsageKey& newest) {
  if (std::exchange(last_pruned_, newest.hour) == newest.hour) return {};
  GK_TRY(database.Run("DELETE FROM usage WHERE hour < ?",
                      {int64_t{(newest.hour - kMaxUsageAge).time_since_epoch().count()}}));
  GK_TRY(
      database.Run("DELETE FROM usage WHERE hour <= (SELECT hour FROM usage ORDER BY hour DESC "
                   "LIMIT 1 OFFSET ?)",
                   {kMaxUsageRows}));
  return database.RunScript("DELETE FROM pods WHERE uid NOT IN (SELECT job FROM usage)");
}

Result<UsageReport> HistoryFile::ReadUsage(WallTime since, UsageReport::Grouping grouping) {
  constexpr std::array kKeys = {
      "owner",
      "coalesce((SELECT name FROM pods WHERE uid = job), iif(job GLOB 'slurm-*', '', job))",
      "device", "coalesce((SELECT name FROM pods WHERE uid = job), job)"};
  GK_ASSIGN(const Database* database, Open());
  const int64_t first_hour =
      std::chrono::floor<std::chrono::hours>(since).time_since_epoch().count();
  GK_ASSIGN(const auto rows,
            database->Run(
                std::format(
                    "SELECT {} AS key, sum(leased), sum(used), sum(idle), min(min(hour)) OVER () "
                    "FROM usage "
                    "WHERE hour >= ? GROUP BY key ORDER BY sum(used) + sum(idle) DESC, key LIMIT ?",
                    kKeys.at(std::to_underlying(grouping))),
                {first_hour, int64_t{UsageReport::kMaxRows + 1}}));
  UsageReport report{.truncated = rows.size() > UsageReport::kMaxRows};
  const auto amount = [](const Database::Value& value) {
    return NumberIn<double>(value).value_or(0);
  };
  for (const Database::Row& row : rows | std::views::take(UsageReport::kMaxRows)) {
    report.rows.emplace_back(TextIn(row[0]),
                             UsageAmounts{amount(row[1]), amount(row[2]), amount(row[3])});
    report.start_time = WallTime(std::chrono::hours(NumberIn(row[4]).value_or(0)));
  }
  return report;
}

}  // namespace gpukeeper
