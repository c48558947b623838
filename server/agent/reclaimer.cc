#include "server/agent/reclaimer.h"

#include <algorithm>
#include <ranges>

#include "core/base/text_file.h"
#include "core/cuda/pool_drain.h"
#include "core/cuda/stream.h"
#include "server/agent/hooks/barrier.h"
#include "server/agent/idle_gpu.h"
#include "server/agent/python.h"
#include "server/agent/quiet_thread.h"
#include "server/agent/registry.h"
#include "server/agent/unwind_guard.h"
#include "server/agent/workload_pools.h"

namespace gpukeeper::agent {
namespace {

using Clock = std::chrono::steady_clock;
using Devices = std::vector<ActiveDevice>;
using Releases = std::vector<Release>;

constexpr std::chrono::seconds kMaxStartTime{1};
constexpr std::chrono::seconds kTaskTimeout{5};

std::string Explain(TimedTask::Stall stall, Release::Source source) {
  if (stall == TimedTask::Stall::kUnfinished)
    return "A release has begun and not ended, as when it waits for the GPU. What it frees is not "
           "counted.";
  if (stall == TimedTask::Stall::kNotBegun && source == Release::Source::kPython)
    return "Python's GIL stayed taken, so PyTorch and CuPy were not asked. Try again later.";
  return "The process had no thread or no memory to spare for the release.";
}

// Keeps a context alive and current on a TimedTask's thread. Without one, the CUDA runtime would
// make a context on its first device.
struct ScopedContext {
  static Result<ScopedContext> Enter(const cuda::Device& device) {
    GK_TRY(cuda::RelaxCaptureMode(device.driver()));
    GK_ASSIGN(cuda::PrimaryContext context, cuda::ShareActivePrimaryContext(device));
    GK_ASSIGN(cuda::ContextScope scope, context.Enter());
    return ScopedContext{std::move(context), std::move(scope)};
  }

  cuda::PrimaryContext context;
  cuda::ContextScope scope;
};

Result<> CallBack(const cuda::Device& device, bool dry_run, Release& release) {
  GK_ASSIGN(const ScopedContext scope, ScopedContext::Enter(device));
  auto loan = Registry::Get().Borrow<ReleaseCallback>(release.id);
  if (!loan) return {};
  const auto [function, user_data] = loan->thing;
  RunWithoutUnwinding(
      [&] {
        release.cached_bytes = function(user_data, device.ordinal(), 0);
        // The callback may have unregistered itself.
        const bool wanted =
            !dry_run && Registry::Get().List<ReleaseCallback>().contains(release.id);
        const uint64_t left = wanted ? function(user_data, device.ordinal(), 1) : 0;
        release.released_bytes =
            wanted || dry_run ? SaturatingSubtract(release.cached_bytes, left) : 0;
      },
      [&] { loan.reset(); });
  if (release.released_bytes < release.cached_bytes)
    release.note = "The callback kept some of its cache.";
  return {};
}

Releases FromCallbacks(const Reclaimer::Request& request, const TimedTask::Begin& begin) {
  Releases releases;
  if (!begin()) return releases;
  for (const std::string& name : Registry::Get().List<ReleaseCallback>() | std::views::keys) {
    for (const auto& [device, properties] : request.devices) {
      Release& release = releases.emplace_back(properties.uuid, Release::Source::kCallback, name);
      if (const Result<> called = CallBack(*device, request.dry_run, release); !called)
        release.note = called.error().message;
    }
  }
  return releases;
}

Releases ParseFindings(std::string_view lines, const Devices& devices) {
  Releases releases;
  for (const std::string_view line : SplitText(lines, "\n")) {
    std::vector<std::string_view> parts = SplitText(line, "\t");
    parts.resize(5);
    for (const auto& [device, properties] : devices) {
      if (ParseNumber<int>(parts[1]) != device->ordinal()) continue;
      releases.push_back({properties.uuid,
                          parts[0] == "torch" ? Release::Source::kPyTorch : Release::Source::kCuPy,
                          "", ParseNumber(parts[2]).value_or(0), ParseNumber(parts[3]).value_or(0),
                          std::string(parts[4])});
    }
  }
  return releases;
}

Releases FromPython(const Reclaimer::Request& request, const TimedTask::Begin& begin) {
  std::vector<ScopedContext> scopes;
  // Each context leaves the thread's stack before the one under it is let go.
  const Cleanup leave([&] {
    while (!scopes.empty()) scopes.pop_back();
  });
  std::string ordinals;
  std::optional<IdleGpuWait> wait;
  for (const ActiveDevice& active : request.devices)
    ordinals += std::format("{},", active.device->ordinal());
  // Not before the GIL is ours: a share in a context keeps the workload from ending it.
  const auto begin_and_visit = [&] {
    if (!begin()) return false;
    std::vector<cuda::ContextRef> contexts;
    for (const auto& [device, properties] : request.all_devices) {
      Result<ScopedContext> scope = ScopedContext::Enter(*device);
      if (!scope) return false;
      contexts.push_back(scope->context);
      scopes.push_back(*std::move(scope));
    }
    wait.emplace(std::move(contexts), request.may_synchronize);
    return true;
  };
  // A dry run needs only the prediction, and only once.
  bool has_predicted = false;
  const auto predict = [&] { return wait->Predict().transform([&] { has_predicted = true; }); };
  const PythonCallbacks callbacks{
      .may_free = [&] { return has_predicted || wait->ConfirmIdle(); },
      .wait =
          [&](int (*holds_gil)()) { return request.dry_run ? predict() : wait->Step(holds_gil); },
      .resume_job = [&] { wait->End(); }};
  const std::optional<std::string> lines =
      EvaluatePython(std::format("release([{}], {})", ordinals, request.dry_run ? "True" : "False"),
                     begin_and_visit, callbacks);
  if (lines) return ParseFindings(*lines, request.devices);
  return {{.source = Release::Source::kPython, .note = "Python could not run the agent's code."}};
}

// Empty unless the job is outside the driver within a moment.
std::optional<Cleanup> PauseBriefly() {
  std::unique_ptr<Pause> pause = HasBarrier() ? Pause::Begin() : nullptr;
  if (!pause || !Pause::AwaitQuiet(Clock::now() + std::chrono::milliseconds(50)))
    return std::nullopt;
  return Cleanup([pause = std::move(pause)]() mutable { pause.reset(); });
}

Result<uint64_t> Empty(const cuda::Device& device, const PoolTable::Named& named) {
  const cuda::PoolRef& pool = named.pool;
  GK_ASSIGN(const uint64_t trimmed, pool.Trim());
  // Any other may have a maximum size, or be destroyed meanwhile.
  if (named.id != kDefaultPool) return trimmed;
  const Result<uint64_t> drained =
      cuda::ShareActivePrimaryContext(device).and_then([&](const cuda::ContextRef& context) {
        return cuda::DrainPool(pool, context, PauseBriefly);
      });
  if (!drained) Log(drained.error().message);
  return trimmed + drained.value_or(0);
}

Result<> FromPools(const ActiveDevice& active, bool dry_run, Releases& releases) {
  const WorkloadPools pools(*active.device);
  GK_ASSIGN(const std::vector<PoolInfo> all, pools.table.List());
  for (const PoolInfo& pool : all) {
    const uint64_t cached = pool.usage.cached_bytes();
    Release release{active.properties.uuid, Release::Source::kPool, pool.id, cached, cached};
    if (!dry_run && cached > 0) {
      GK_ASSIGN(const PoolTable::Named named, pools.table.Find(pool.id));
      GK_ASSIGN(release.released_bytes, Empty(*active.device, named));
    }
    if (release.released_bytes < cached)
      release.note =
          "A pool keeps each 32 MiB piece that holds live memory, and may keep what the process "
          "has freed and not yet waited for.";
    releases.push_back(std::move(release));
  }
  return {};
}

}  // namespace

Releases Reclaimer::Run(const Request& request, Clock::time_point deadline) {
  Releases releases;
  const auto send = [&](TimedTask& task, auto* job, Release::Source source) {
    const Clock::time_point now = Clock::now();
    // Leaves time for what follows, and for the answer.
    const Clock::time_point latest = now + (deadline - now) / 2;
    const auto result =
        task.Run([=](const TimedTask::Begin& begin) { return job(request, begin); },
                 std::min(latest, now + kMaxStartTime), std::min(latest, now + kTaskTimeout));
    if (result) {
      releases.append_range(*result);
    } else {
      releases.push_back({.source = source, .note = Explain(result.error(), source)});
    }
  };
  if (request.devices.empty()) return releases;
  if (!Registry::Get().List<ReleaseCallback>().empty())
    send(callbacks_, FromCallbacks, Release::Source::kCallback);
  if (HasPython()) send(python_, FromPython, Release::Source::kPython);
  // Last, since the others may have freed memory into them.
  for (const ActiveDevice& active : request.devices) {
    if (!active.properties.supports_pools) continue;
    if (const Result<> trimmed = FromPools(active, request.dry_run, releases); !trimmed)
      releases.push_back({.gpu = active.properties.uuid,
                          .source = Release::Source::kPool,
                          .note = trimmed.error().message});
  }
  return releases;
}

}  // namespace gpukeeper::agent
