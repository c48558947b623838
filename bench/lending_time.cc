#include <format>
#include <thread>

#include "bench/figures.h"
#include "bench/report.h"
#include "bench/samples.h"
#include "core/base/bytes.h"
#include "core/cuda/checkpoint.h"
#include "core/cuda/driver.h"
#include "gpukeeper/v1/process_service.pb.h"

namespace gpukeeper::bench {
namespace {

Result<Rig> StartLendingRig(const Setting& setting) {
  return Rig::Start(setting, {"--idle_after=100ms"});
}

// Long enough for the driver's samples of GPU work too.
void AwaitIdleness(const Setting& setting) {
  std::this_thread::sleep_for(std::chrono::milliseconds(setting.simulated ? 200 : 700));
}

Result<> TimeBorrowing(const Setting& setting) {
  GK_ASSIGN(const Rig rig, StartLendingRig(setting));
  GK_ASSIGN(const Job lender, rig.StartJob());
  GK_ASSIGN(const Job borrower, rig.StartJob());
  GK_ASSIGN(const Job stranger, rig.StartJobWithoutAgent());
  for (const Job* job : {&lender, &borrower, &stranger}) GK_TRY(job->Do("rest"));
  GK_TRY(lender.Do("cache a loan"));
  GK_TRY(rig.LeaveAvailable(24 * kMiB));
  GK_TRY(stranger.Do("fail to borrow"));

  v1::ReclaimMemoryRequest reclaim;
  reclaim.set_name(std::format("processes/{}", lender.pid()));
  Samples borrowing;
  Samples reclaiming;
  Samples allocating;
  for (int round = 0; round < setting.Rounds(15); ++round) {
    AwaitIdleness(setting);
    GK_ASSIGN(const Job::Span span, borrower.Do("borrow"));
    borrowing.Add(span.ended - span.began);
    GK_TRY(borrower.Do("repay"));
    GK_TRY(lender.Do("cache a loan"));
    AwaitIdleness(setting);
    GK_TRY(reclaiming.Time([&] {
      return rig.admin().Call<v1::ReclaimMemoryResponse>("ProcessService/ReclaimMemory", reclaim);
    }));
    GK_ASSIGN(const Job::Span drivers, stranger.Do("borrow"));
    allocating.Add(drivers.ended - drivers.began);
    GK_TRY(stranger.Do("repay"));
    GK_TRY(lender.Do("cache a loan"));
  }
  PrintExcess("8 GiB from an idle cache / the reclaim alone, median", borrowing.median(),
              reclaiming.median(), 20e-3);
  Print({"  The driver's allocation just after a reclaim", "", FormatTime(allocating.median())});
  Print({"  The same allocation without the agent", "fails"});
  return {};
}

// Only one of the two fits, so each one's call waits for a suspension and a restore.
Result<> TimeExchange(const Setting& setting) {
  GK_ASSIGN(const Rig rig, StartLendingRig(setting));
  const int gibibytes = setting.Rounds(16);
  GK_TRY(rig.LeaveAvailable(gibibytes * kGiB + 1280 * kMiB));
  std::vector<Job> jobs;
  for (int i = 0; i < 2; ++i) {
    GK_ASSIGN(Job job, rig.StartJob());
    for (int grown = 0; grown < gibibytes; ++grown) GK_TRY(job.Do("grow"));
    GK_TRY(job.Do("stamp"));
    jobs.push_back(std::move(job));
    AwaitIdleness(setting);
  }
  Samples exchanges;
  for (int round = 0; round < 6; ++round) {
    GK_ASSIGN(const Job::Span span, jobs[round % 2].Do("check"));
    if (round > 0) exchanges.Add(span.ended - span.began);
    AwaitIdleness(setting);
  }
  GK_ASSIGN(const auto driver, cuda::Driver::Load());
  const cuda::CheckpointTarget target(*driver, jobs[1].pid());
  Samples alone;
  GK_TRY(alone.Time([&] {
    return target.Suspend(std::chrono::seconds(10)).and_then([&] { return target.Resume(); });
  }));
  PrintSpeedup(std::format("Exchanging two jobs of {} GiB / the driver alone, median", gibibytes),
               exchanges.median(), alone.median(), 4);
  return {};
}

}  // namespace

Result<> MeasureLending(const Setting& setting) {
  GK_TRY(TimeBorrowing(setting));
  return TimeExchange(setting);
}

}  // namespace gpukeeper::bench
