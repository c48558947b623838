#include <sqlite3.h>

#include <chrono>
#include <thread>

#include "core/base/bytes.h"
#include "tests/bench/figures.h"
#include "tests/bench/report.h"

namespace gpukeeper::bench {
namespace {

Result<> Execute(sqlite3* database, const char* sql) {
  if (sqlite3_exec(database, sql, nullptr, nullptr, nullptr) == SQLITE_OK) return {};
  return Fail(Reason::kStorageFailed, "SQLite failed: {}.", sqlite3_errmsg(database));
}

Result<> TimeLease(const Rig& rig, Samples& times) {
  GK_ASSIGN(const v1::Lease lease, times.Time([&] { return rig.CreateLease(8 * kGiB); }));
  if (lease.state() != v1::Lease::HELD) return Fail(Reason::kInternal, "The lease is not held.");
  return rig.DeleteLease(lease);
}

}  // namespace

Result<> MeasureLeases(const Setting& setting) {
  GK_ASSIGN(const Rig rig, Rig::Start(setting));
  sqlite3* database = nullptr;
  sqlite3_open((rig.folder() / "baseline.db").c_str(), &database);
  const Cleanup close([database] { sqlite3_close(database); });
  // As the daemon has its own.
  GK_TRY(Execute(database,
                 "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = EXTRA; "
                 "CREATE TABLE rows (text TEXT)"));
  Samples cold;
  GK_TRY(TimeLease(rig, cold));
  Samples warm;
  Samples commits;
  for (int round = 0; round < setting.Rounds(60); ++round) {
    // A scheduler's leases do not come back to back, with every reading still fresh.
    std::this_thread::sleep_for(std::chrono::milliseconds(150));
    GK_TRY(TimeLease(rig, warm));
    GK_TRY(commits.Time([&] { return Execute(database, "INSERT INTO rows VALUES ('lease')"); }));
  }
  PrintExcess("CreateLease of 8 GiB / a synced commit, median", warm.median(), commits.median(),
              2e-3);
  Print({"  The first, which starts a worker", FormatTime(cold.median())});
  return {};
}

}  // namespace gpukeeper::bench
