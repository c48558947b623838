#include <sqlite3.h>

#include <chrono>
#include <future>
#include <thread>

#include "bench/figures.h"
#include "bench/report.h"
#include "core/base/bytes.h"
#include "gpukeeper/v1/device_service.pb.h"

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

// After a pause the driver takes longer, and so does waking each thread.
Result<> Compare(const Setting& setting, const Rig& rig, sqlite3* database,
                 std::chrono::milliseconds pause) {
  Samples leases;
  Samples commits;
  Samples empty;
  for (int round = 0; round < setting.Rounds(pause.count() > 0 ? 20 : 200); ++round) {
    std::this_thread::sleep_for(pause);
    GK_TRY(TimeLease(rig, leases));
    std::this_thread::sleep_for(pause);
    GK_TRY(commits.Time([&] { return Execute(database, "INSERT INTO rows VALUES ('lease')"); }));
    std::this_thread::sleep_for(pause);
    GK_TRY(empty.Time([&] { return rig.admin().CallEmpty(); }));
  }

  GK_ASSIGN(const Job job, rig.StartJob());
  Samples holds;
  for (int round = 0; round < setting.Rounds(20); ++round) {
    // In the instant after a free the driver is quicker, which no caller can count on.
    std::this_thread::sleep_for(pause + std::chrono::milliseconds(1));
    GK_ASSIGN(const Job::Span span, job.Do("hold"));
    holds.Add(span.ended - span.began);
    GK_TRY(job.Do("rest"));
  }
  PrintRatio(pause.count() > 0 ? std::format("The same, {} apart", pause)
                               : "CreateLease / empty RPC + hold + commit, median",
             leases.median(), empty.median() + holds.median() + commits.median(), 1.3);
  Print({"  The driver's hold of 8 GiB alone", "", FormatTime(holds.median())});
  Print({"  A synced commit alone", "", FormatTime(commits.median())});
  return {};
}

// The median time from one grant to the next, as a queue of that length empties.
Result<double> TimeDraining(const Rig& rig, const v1::CreateLeaseRequest& request, int length) {
  GK_ASSIGN(v1::Lease running, rig.CreateLease(request.lease().size_bytes()));
  std::vector<v1::Lease> waiters;
  for (int i = 0; i < length; ++i) {
    GK_ASSIGN(waiters.emplace_back(),
              rig.admin().Call<v1::Lease>("LeaseService/CreateLease", request));
  }
  Samples turns;
  for (const v1::Lease& waiter : waiters) {
    GK_TRY(CheckNotInterrupted());
    GK_TRY(turns.Time([&]() -> Result<> {
      GK_TRY(rig.DeleteLease(std::exchange(running, waiter)));
      return rig.admin().WatchLease(
          waiter.name(), [](const v1::Lease& lease) { return lease.state() != v1::Lease::HELD; });
    }));
  }
  GK_TRY(rig.DeleteLease(running));
  return turns.median();
}

// Two leases of which only one fits take turns. The times run until the waiter's watch has told it
// of the grant. DeleteLease returns when the memory is free, which is when the room appears.
Result<> TimeQueue(const Setting& setting, const Rig& rig) {
  GK_ASSIGN(const v1::Lease ballast, rig.LeaveAvailable(12 * kGiB));
  v1::CreateLeaseRequest request;
  request.mutable_lease()->set_device(rig.device());
  request.mutable_lease()->set_size_bytes(8 * kGiB);
  request.set_queue(true);
  request.mutable_lease()->mutable_ttl()->set_seconds(3600);
  Samples direct;
  Samples queued;
  Samples after_room;
  for (int round = 0; round < setting.Rounds(100); ++round) {
    GK_ASSIGN(const v1::Lease first, direct.Time([&] { return rig.CreateLease(8 * kGiB); }));
    GK_ASSIGN(const auto waiter, rig.admin().Call<v1::Lease>("LeaseService/CreateLease", request));
    if (waiter.state() != v1::Lease::QUEUED)
      return Fail(Reason::kInternal, "The lease did not wait.");
    std::future<Result<>> deletion;
    Clock::time_point began;
    Clock::time_point freed;
    Clock::time_point granted;
    GK_TRY(rig.admin().WatchLease(waiter.name(), [&](const v1::Lease& lease) {
      granted = Clock::now();
      if (!deletion.valid()) {
        began = Clock::now();
        deletion = std::async(std::launch::async, [&] {
          return rig.DeleteLease(first).transform([&] { freed = Clock::now(); });
        });
      }
      return lease.state() != v1::Lease::HELD;
    }));
    GK_TRY(deletion.get());
    queued.Add(granted - began);
    after_room.Add(std::max(granted, freed) - freed);
    GK_TRY(rig.DeleteLease(waiter));
  }
  constexpr double kTargetSeconds = 0.02;
  Print({"A waiter's grant once there is room / CreateLease, median",
         FormatTime(after_room.median()), FormatTime(direct.median()),
         FormatRatio(after_room.median() / direct.median()), "<= " + FormatTime(kTargetSeconds),
         after_room.median() <= kTargetSeconds});
  Print({"  From the start of the deletion that frees it", FormatTime(queued.median())});
  GK_ASSIGN(const double in_short, TimeDraining(rig, request, setting.Rounds(100)));
  GK_ASSIGN(const double in_long, TimeDraining(rig, request, setting.Rounds(1000)));
  PrintRatio("One grant from a queue of 1,000 / of 100, median", in_long, in_short, 1.25);
  return rig.DeleteLease(ballast);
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
  GK_TRY(Compare(setting, rig, database, {}));
  GK_TRY(Compare(setting, rig, database, std::chrono::milliseconds(150)));
  Print({"The first CreateLease, which starts a worker", FormatTime(cold.median())});
  return TimeQueue(setting, rig);
}

}  // namespace gpukeeper::bench
