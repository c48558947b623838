#include <unistd.h>

#include <functional>
#include <string>
#include <string_view>

#include "bench/figures.h"
#include "bench/report.h"
#include "gpukeeper/v1/buffer_service.pb.h"
#include "gpukeeper/v1/device_service.pb.h"
#include "gpukeeper/v1/pool_service.pb.h"

namespace gpukeeper::bench {
namespace {

struct Pair {
  std::string method;
  // The job's orders that give the call something to do, and that make it in process.
  std::string_view prepare;
  std::string_view own_call;
  std::function<Result<>()> remote_call;
};

Result<> Compare(const Setting& setting, const Rig& rig, const Job& job, const Pair& pair) {
  Samples remote;
  Samples empty;
  Samples in_process;
  for (int round = 0; round < setting.Rounds(500); ++round) {
    GK_TRY(job.Do(pair.prepare));
    GK_TRY(remote.Time(pair.remote_call));
    GK_TRY(job.Do(pair.prepare));
    GK_TRY(empty.Time([&] { return rig.admin().CallEmpty(); }));
    GK_ASSIGN(const Job::Span span, job.Do(pair.own_call));
    in_process.Add(span.ended - span.began);
  }
  PrintRatio(pair.method + " / empty RPC + driver's call, median", remote.median(),
             empty.median() + in_process.median(), 1.5);
  Print({"  The driver's call alone", "", FormatTime(in_process.median())});
  return {};
}

Result<> CompareTrim(const Setting& setting, const Rig& rig, const Job& job,
                     const std::string& context) {
  v1::TrimPoolRequest request;
  request.set_name(context + "/pools/default");
  const auto trim = [&]() -> Result<> {
    GK_ASSIGN(const auto trimmed,
              rig.admin().Call<v1::TrimPoolResponse>("PoolService/TrimPool", request));
    if (trimmed.released_bytes() == 0) return Fail(Reason::kInternal, "TrimPool released nothing.");
    return {};
  };
  return Compare(setting, rig, job, {"TrimPool", "cache", "trim", trim});
}

Result<> CompareAdvice(const Setting& setting, const Rig& rig, const Job& job,
                       const std::string& context) {
  GK_TRY(job.Do("manage"));
  v1::ListBuffersRequest list;
  list.set_parent(context);
  GK_ASSIGN(const auto found,
            rig.admin().Call<v1::ListBuffersResponse>("BufferService/ListBuffers", list));
  if (found.buffers_size() != 1)
    return Fail(Reason::kInternal, "The agent found {} buffers, not the job's one.",
                found.buffers_size());
  v1::AdviseBufferRequest request;
  request.set_name(found.buffers(0).name());
  request.set_advice(v1::AdviseBufferRequest::SET_PREFERRED_LOCATION);
  request.set_location("host");
  const auto advise = [&]() -> Result<> {
    GK_TRY(rig.admin().Call<v1::AdviseBufferResponse>("BufferService/AdviseBuffer", request));
    return {};
  };
  return Compare(setting, rig, job, {"AdviseBuffer", "unadvise", "advise", advise});
}

// Where the time goes: each call takes the way of the one before, and one step more.
Result<> ShowSteps(const Setting& setting, const Rig& rig, const Job& job,
                   const std::string& context) {
  const Rpc& rpc = rig.admin();
  const auto get_pool = [&](const std::string& parent) {
    v1::GetPoolRequest request;
    request.set_name(parent + "/pools/default");
    return rpc.Call<v1::Pool>("PoolService/GetPool", request).has_value();
  };
  const std::string no_agent = std::format("{}/contexts/pid-{}", rig.device(), getpid());
  const std::vector<std::pair<std::string, std::function<bool()>>> steps = {
      {"An empty RPC", [&] { return rpc.CallEmpty().has_value(); }},
      {"With the daemon's loop",
       [&] {
         return rpc.Call<v1::Node>("DeviceService/GetNode", v1::GetNodeRequest()).has_value();
       }},
      {"And a check of the process in /proc", [&] { return !get_pool(no_agent); }},
      {"And an answer from the agent", [&] { return get_pool(context); }}};
  std::vector<Samples> times(steps.size());
  for (int round = 0; round < setting.Rounds(500); ++round) {
    for (size_t i = 0; i < steps.size(); ++i) {
      GK_TRY(job.Do("rest"));
      if (!times[i].Time(steps[i].second))
        return Fail(Reason::kInternal, "A call went wrong: {}.", steps[i].first);
    }
  }
  for (size_t i = 0; i < steps.size(); ++i)
    Print({"  " + steps[i].first, FormatTime(times[i].median())});
  return {};
}

}  // namespace

Result<> MeasureWorkloadCalls(const Setting& setting) {
  GK_ASSIGN(const Rig rig, Rig::Start(setting));
  GK_ASSIGN(const Job job, rig.StartJob());
  const std::string context = std::format("{}/contexts/pid-{}", rig.device(), job.pid());
  GK_TRY(CompareTrim(setting, rig, job, context));
  GK_TRY(CompareAdvice(setting, rig, job, context));
  return ShowSteps(setting, rig, job, context);
}

}  // namespace gpukeeper::bench
