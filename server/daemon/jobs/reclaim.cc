#include "server/daemon/jobs/reclaim.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "server/daemon/runtime/shared_future.h"

namespace gpukeeper {
namespace {

// Keeps one agent's answer from crowding out the others in a reply.
Result<> Bound(std::vector<Release>& releases, size_t gpu_count) {
  // Its pools and callbacks, and the frameworks.
  constexpr size_t kMaxPerGpu = 72;
  constexpr size_t kMaxNoteBytes = 2 * kKiB;
  if (releases.size() > kMaxPerGpu * gpu_count)
    return Fail(Reason::kInternal, "The agent reported more allocators than it can have.");
  size_t note_bytes = 0;
  for (Release& release : releases) {
    note_bytes += release.note.size();
    if (note_bytes > kMaxNoteBytes) release.note.clear();
  }
  return {};
}

std::string WhyNothing(const std::vector<Release>& releases) {
  std::vector<std::string> notes;
  for (const Release& release : releases) {
    if (!release.note.empty() && !std::ranges::contains(notes, release.note))
      notes.push_back(release.note);
  }
  if (!notes.empty()) return absl::StrJoin(notes, " ");
  return "The agent found no cache in the default, current and registered driver pools, PyTorch, "
         "CuPy or callbacks. The memory is in use, or cached where the agent cannot reach it: in "
         "another pool, such as RMM's, or by JAX's default allocator or TensorFlow.";
}

std::optional<uint64_t> IfKnown(const Result<uint64_t>& bytes) {
  return bytes ? std::optional(*bytes) : std::nullopt;
}

}  // namespace

Async<Reclaimed> ReclaimAsDescribed(const ProcessTable& table, std::shared_ptr<Agent> agent,
                                    std::string gpu, ReclaimOptions options) {
  Reclaimed reclaimed{agent->key()};
  std::vector<std::string> gpus;
  for (const WorkloadContext& context : agent->last_description().contexts) {
    if (gpu.empty() || gpu == context.device.uuid) gpus.push_back(context.device.uuid);
  }
  if (gpus.empty()) {
    reclaimed.note = "It has no primary context, and the agent reaches no other kind.";
    co_return reclaimed;
  }
  reclaimed.before_used_bytes = IfKnown(co_await table.UsedBytes(agent->key().pid, gpus));
  GK_CO_ASSIGN(reclaimed.releases,
               co_await agent->AskWithin<std::vector<Release>>(
                   gpu, wire::ReclaimT{.dry_run = options.dry_run}, options.deadline));
  GK_CO_TRY(Bound(reclaimed.releases, gpus.size()));
  if (!options.dry_run)
    reclaimed.after_used_bytes = IfKnown(co_await table.UsedBytes(agent->key().pid, gpus));
  for (const Release& release : reclaimed.releases)
    reclaimed.released_bytes = SaturatingAdd(reclaimed.released_bytes, release.released_bytes);
  reclaimed.released_bytes =
      std::min(reclaimed.released_bytes, reclaimed.before_used_bytes.value_or(UINT64_MAX));
  if (reclaimed.released_bytes == 0) reclaimed.note = WhyNothing(reclaimed.releases);
  co_return reclaimed;
}

Result<> CheckCanBeAsked(const ProcessStatus& process) {
  if (process.error) return std::unexpected(*process.error);
  if (process.suspension) return FailWithSuspended(process.identity.key.pid);
  if (!process.agent) return FailWithNoAgent(process.identity.key.pid);
  GK_TRY(Require(process.agent->permissions(), Permission::kReclaim));
  if (process.agent_error) return std::unexpected(*process.agent_error);
  return {};
}

Async<Reclaimed> ReclaimFromProcess(const ProcessTable& table, std::shared_ptr<Agent> agent,
                                    ReclaimOptions options) {
  GK_CO_TRY(co_await agent->Describe(Agent::kTimeout));
  co_return co_await ReclaimAsDescribed(table, std::move(agent), "", options);
}

Async<std::vector<Reclaimed>> ReclaimFromGpu(
    Loop& loop, const ProcessTable& table, std::string gpu, ReclaimOptions options,
    std::function<Result<>(const ProcessIdentity&)> check) {
  GK_CO_ASSIGN(const ProcessList list, co_await table.List(gpu, ProcReader::Lane::kMain));
  if (list.pid_error) co_return std::unexpected(*list.pid_error);
  options.deadline =
      Clock::now() + std::min<Clock::duration>(ReclaimOptions::kReleaseTimeout,
                                               (options.deadline - Clock::now()) * 4 / 5);
  const auto ask = [&table, gpu, options, check](ProcessStatus process) -> Async<Reclaimed> {
    GK_CO_TRY(check(process.identity));
    GK_CO_TRY(CheckCanBeAsked(process));
    co_return co_await ReclaimAsDescribed(table, process.agent, gpu, options);
  };
  std::vector<Result<Reclaimed>> answers =
      co_await Gather<Reclaimed>(loop, list.processes, ask, options.deadline);
  std::vector<Reclaimed> all;
  for (size_t i = 0; i < answers.size(); ++i) {
    Result<Reclaimed>& answer = answers[i];
    all.push_back(
        answer ? *std::move(answer)
               : Reclaimed{.process = list.processes[i].identity.key, .error = answer.error()});
  }
  co_return all;
}

}  // namespace gpukeeper
