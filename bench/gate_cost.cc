#include <array>

#include "bench/figures.h"
#include "bench/report.h"
#include "bench/rig.h"
#include "bench/samples.h"
#include "core/base/bytes.h"

namespace gpukeeper::bench {
namespace {

constexpr int kGrowthGib = 4;

// With a lease, and with no agent.
using SamplePair = std::array<Samples, 2>;

Result<Job> StartEither(const Rig& rig, const v1::Lease& lease, size_t which) {
  GK_ASSIGN(Job job, which == 0 ? rig.StartJob(lease.token()) : rig.StartJobWithoutAgent());
  GK_TRY(job.Do("rest"));
  return job;
}

Result<> TimeOrder(const Job& job, std::string_view order, Samples& samples) {
  GK_ASSIGN(const Job::Span span, job.Do(order));
  samples.Add(span.ended - span.began);
  return {};
}

Result<> CompareStarts(const Setting& setting, const Rig& rig) {
  SamplePair starts;
  SamplePair growths;
  for (int round = 0; round < setting.Rounds(15); ++round) {
    GK_ASSIGN(const v1::Lease lease, rig.CreateLease((kGrowthGib + 1) * kGiB));
    for (size_t turn = 0; turn < 2; ++turn) {
      const size_t which = (round + turn) % 2;
      GK_ASSIGN(const Job job,
                starts.at(which).Time([&] { return StartEither(rig, lease, which); }));
      for (int gib = 0; gib < kGrowthGib; ++gib) GK_TRY(TimeOrder(job, "grow", growths.at(which)));
    }
    GK_TRY(rig.DeleteLease(lease));
  }
  PrintExcess("A job's start in a lease / with no agent, median", starts[0].median(),
              starts[1].median(), 25e-3);
  PrintExcess("Its first growth by 1 GiB, median", growths[0].median(), growths[1].median(), 5e-3);
  return {};
}

Result<> TimeByTurns(const std::array<const Job*, 2>& jobs, std::string_view order, int rounds,
                     SamplePair& samples) {
  for (int turn = 0; turn < 2 * rounds; ++turn)
    GK_TRY(TimeOrder(*jobs.at(turn % 2), order, samples.at(turn % 2)));
  return {};
}

Result<> CompareLoops(const Setting& setting, const Rig& rig) {
  GK_ASSIGN(const v1::Lease lease, rig.CreateLease(2 * kGiB));
  SamplePair steps;
  SamplePair polls;
  SamplePair cycles;
  // Several pairs, since two equal processes differ a little.
  for (int pair = 0; pair < setting.Rounds(5); ++pair) {
    GK_ASSIGN(const Job leased, StartEither(rig, lease, 0));
    GK_ASSIGN(const Job bare, StartEither(rig, lease, 1));
    const std::array jobs = {&leased, &bare};
    for (const Job* job : jobs) {
      GK_TRY(job->Do("grow"));
      GK_TRY(job->Do("stamp"));
    }
    GK_TRY(TimeByTurns(jobs, "poll", setting.Rounds(30), polls));
    GK_TRY(TimeByTurns(jobs, setting.quick ? "small step" : "step", setting.Rounds(30), steps));
    GK_TRY(TimeByTurns(jobs, "cycle", setting.Rounds(10), cycles));
  }
  PrintRatio("A step of 200 kernels, median", steps[0].median(), steps[1].median(), 1.01);
  Print({"  500 copies of one word, each waited for", FormatTime(polls[0].median()),
         FormatTime(polls[1].median()), FormatRatio(polls[0].median() / polls[1].median())});
  PrintRatio("100 allocations and frees of 64 MiB, median", cycles[0].median(), cycles[1].median(),
             1.2);
  return {};
}

}  // namespace

Result<> MeasureGate(const Setting& setting) {
  GK_ASSIGN(const Rig rig, Rig::Start(setting));
  GK_TRY(CompareStarts(setting, rig));
  return CompareLoops(setting, rig);
}

}  // namespace gpukeeper::bench
