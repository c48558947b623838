#include <chrono>
#include <functional>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "bench/figures.h"
#include "bench/report.h"

namespace gpukeeper::bench {
namespace {

constexpr int kCallers = 64;

using Request = std::function<Result<>(const Rpc&)>;

Request ReadingOf(const Rig& rig) {
  return [&rig](const Rpc& rpc) { return rig.ReadUsedBytes(rpc).transform([](uint64_t) {}); };
}

Result<> CompareLatency(const Setting& setting, const Rig& rig, const std::string& transport,
                        const Rpc& rpc) {
  const Request read = ReadingOf(rig);
  GK_TRY(read(rpc));
  Samples ours;
  Samples empty;
  // In blocks, so that neither call pays for the other's clean-up.
  for (int round = 0; round < setting.Rounds(100); ++round) {
    for (int i = 0; i < 100; ++i) GK_TRY(ours.Time([&] { return read(rpc); }));
    for (int i = 0; i < 100; ++i) GK_TRY(empty.Time([&] { return rpc.CallEmpty(); }));
  }
  const std::string figure = "GetMemoryInfo / empty RPC, " + transport;
  PrintRatio(figure + ", median", ours.median(), empty.median(), 1.5);
  PrintRatio(figure + ", p99", ours.p99(), empty.p99(), 2);
  return {};
}

Result<double> CallsPerSecond(const std::vector<Rpc>& callers, const Request& request,
                              Seconds time) {
  const Clock::time_point began = Clock::now();
  const auto repeat = [&](const Rpc& rpc) -> Result<int> {
    int calls = 0;
    for (; calls == 0 || Clock::now() - began < time; ++calls) GK_TRY(request(rpc));
    return calls;
  };
  std::vector<std::future<Result<int>>> counts;
  counts.reserve(callers.size());
  for (const Rpc& rpc : callers)
    counts.push_back(std::async(std::launch::async, repeat, std::cref(rpc)));
  double total = 0;
  for (auto& count : counts) {
    GK_ASSIGN(const int calls, count.get());
    total += calls;
  }
  return total / Seconds(Clock::now() - began).count();
}

Result<> CompareThroughput(const Setting& setting, const Rig& rig) {
  std::vector<Rpc> callers;
  for (int i = 0; i < kCallers; ++i) GK_TRY(callers.emplace_back(rig.tcp_address()).CallEmpty());
  const Seconds time(setting.quick ? 0.1 : 0.5);
  Samples ours;
  Samples empty;
  for (int round = 0; round < setting.Rounds(7); ++round) {
    GK_ASSIGN(const double readings, CallsPerSecond(callers, ReadingOf(rig), time));
    GK_ASSIGN(const double checks, CallsPerSecond(callers, &Rpc::CallEmpty, time));
    ours.Add(readings);
    empty.Add(checks);
  }
  const double share = ours.median() / empty.median();
  Print({std::format("GetMemoryInfo / empty RPC, TCP, {} callers", kCallers),
         std::format("{:.0f}/s", ours.median()), std::format("{:.0f}/s", empty.median()),
         std::format("{:.0f}%", 100 * share), ">= 80%", share >= 0.8});
  return {};
}

}  // namespace

Result<> MeasureMemoryInfo(const Setting& setting) {
  GK_ASSIGN(const Rig rig, Rig::Start(setting));
  GK_TRY(CompareLatency(setting, rig, "socket", rig.admin()));
  GK_TRY(CompareLatency(setting, rig, "TCP", Rpc(rig.tcp_address())));
  Samples driver;
  for (int round = 0; round < setting.Rounds(2000); ++round)
    GK_TRY(driver.Time([&] { return setting.nvml->ReadMemory({setting.gpu}); }));
  Print({"  NVML's reading alone, median", "", FormatTime(driver.median())});
  return CompareThroughput(setting, rig);
}

}  // namespace gpukeeper::bench
