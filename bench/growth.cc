#include <map>
#include <string>
#include <utility>
#include <vector>

#include "bench/figures.h"
#include "bench/report.h"
#include "core/base/bytes.h"
#include "gpukeeper/v1/process_service.pb.h"

namespace gpukeeper::bench {
namespace {

constexpr int kFactor = 10;
// Above a context and what its job allocates here.
constexpr uint64_t kJobBytes = 640 * kMiB;
constexpr uint64_t kSmallLeaseBytes = 16 * kMiB;

struct Load {
  int processes;
  int watchers;
  // One for each process, and as many that wait for theirs.
  int leases() const { return 2 * processes; }
};

struct Costs {
  std::map<std::string, Samples> times;
  Samples driver_times;
  uint64_t resident_bytes = 0;
};

Result<std::vector<Job>> Populate(const Rig& rig, int processes) {
  std::vector<Job> jobs;
  for (int i = 0; i < processes; ++i) {
    GK_TRY(rig.CreateLease(kSmallLeaseBytes));
    GK_ASSIGN(const v1::Lease lease, rig.CreateLease(kJobBytes));
    GK_ASSIGN(Job job, rig.StartJob(lease.token()));
    jobs.push_back(std::move(job));
  }
  for (const Job& job : jobs) GK_TRY(job.Do("rest"));
  return jobs;
}

Result<> TimeCalls(const Rig& rig, const Load& load, Costs& costs) {
  const Rpc& rpc = rig.admin();
  GK_TRY(costs.times["GetMemoryInfo"].Time([&] { return rig.ReadUsedBytes(rpc); }));
  GK_ASSIGN(const auto processes, costs.times["ListProcesses"].Time([&] {
    return rpc.Call<v1::ListProcessesResponse>("ProcessService/ListProcesses",
                                               v1::ListProcessesRequest());
  }));
  GK_ASSIGN(const auto leases, costs.times["ListLeases"].Time([&] {
    return rpc.Call<v1::ListLeasesResponse>("LeaseService/ListLeases", v1::ListLeasesRequest());
  }));
  if (processes.processes_size() < load.processes || leases.leases_size() != load.leases())
    return Fail(Reason::kInternal, "The daemon does not list all processes and leases.");
  GK_ASSIGN(const v1::Lease lease,
            costs.times["CreateLease"].Time([&] { return rig.CreateLease(kSmallLeaseBytes); }));
  return rig.DeleteLease(lease);
}

Result<Costs> Measure(const Setting& setting, const Load& load) {
  GK_ASSIGN(const Rig rig, Rig::Start(setting));
  GK_ASSIGN(const Usage at_start, ReadUsage(rig.pid()));
  GK_ASSIGN(const std::vector<Job> jobs, Populate(rig, load.processes));
  Costs costs;
  for (int round = 0; round < setting.Rounds(50); ++round) {
    GK_TRY(TimeCalls(rig, load, costs));
    GK_TRY(costs.driver_times.Time([&] { return setting.nvml->ReadProcesses({setting.gpu}); }));
  }

  // What a holder allocates comes out of its hold, and changes no figure of the device.
  GK_ASSIGN(const Job unleased, rig.StartJob(""));
  GK_TRY(unleased.Do("rest"));
  GK_ASSIGN(const auto watchers, Watchers::Start(rig.tcp_address(), rig.device(), load.watchers));
  for (int round = 0; round < setting.Rounds(25); ++round) {
    GK_ASSIGN(const uint64_t used, rig.ReadUsedBytes(rig.admin()));
    GK_ASSIGN(const Seconds before, ReadCpuTime(rig.pid()));
    GK_TRY(
        watchers->Await(used, [&] { return unleased.Do("allocate").transform([](Job::Span) {}); }));
    GK_ASSIGN(const Seconds after, ReadCpuTime(rig.pid()));
    costs.times["CPU time to tell all watchers of a change"].Add(after - before);
  }
  GK_ASSIGN(const Usage loaded, ReadUsage(rig.pid()));
  costs.resident_bytes = SaturatingSubtract(loaded.own_bytes, at_start.own_bytes);
  return costs;
}

}  // namespace

Result<> MeasureGrowth(const Setting& setting) {
  const Load usual{setting.usual_processes, setting.quick ? 2 : 100};
  const Load tenfold{kFactor * usual.processes, kFactor * usual.watchers};
  GK_ASSIGN(const nvml::Memory memory, setting.nvml->ReadMemory({setting.gpu}));
  if (const uint64_t need = tenfold.processes * (kJobBytes + kSmallLeaseBytes) + kGiB;
      need > memory.free_bytes) {
    return Fail(Reason::kOutOfMemory, "{} processes need {}, but {} is free. Lower --processes.",
                tenfold.processes, FormatBytes(need), FormatBytes(memory.free_bytes));
  }
  GK_ASSIGN(const Costs small, Measure(setting, usual));
  GK_ASSIGN(const Costs large, Measure(setting, tenfold));
  Print({std::format("{} processes, {} leases, {} watchers / a tenth:", tenfold.processes,
                     tenfold.leases(), tenfold.watchers)});
  for (const auto& [name, times] : large.times)
    PrintRatio("  " + name, times.median(), small.times.at(name).median(), kFactor);
  const double driver_time = large.driver_times.median();
  Print({"  NVML's list of processes alone", FormatTime(driver_time),
         FormatTime(small.driver_times.median()),
         FormatRatio(driver_time / small.driver_times.median())});
  const double ratio =
      static_cast<double>(large.resident_bytes) / static_cast<double>(small.resident_bytes);
  Print({"  Memory that the daemon gains", FormatBytes(large.resident_bytes),
         FormatBytes(small.resident_bytes), FormatRatio(ratio), std::format("<= {} x", kFactor),
         ratio <= kFactor});
  return {};
}

}  // namespace gpukeeper::bench
