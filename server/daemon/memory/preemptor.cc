#include "server/daemon/memory/preemptor.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <ranges>
#include <string>
#include <vector>

#include "server/daemon/jobs/ownership.h"
#include "server/daemon/runtime/shared_future.h"

namespace gpukeeper {
namespace {

constexpr size_t kMaxNotesBytes = 2048;
constexpr size_t kMaxLowerVictims = 64;

void Note(std::string& notes, const ProcessKey& process, const Error& error) {
  if (notes.size() < kMaxNotesBytes)
    notes += std::format(" Process {} was passed over: {}", process.pid, error.message);
}

Async<uint64_t> TrimPools(std::shared_ptr<Agent> agent, std::string gpu,
                          std::vector<Release> caches, uint64_t bytes) {
  const Deadline deadline = Clock::now() + ReclaimOptions::kReleaseTimeout;
  uint64_t freed = 0;
  for (const Release& cache : caches) {
    if (cache.source != Release::Source::kPool || cache.cached_bytes == 0 || freed >= bytes)
      continue;
    GK_CO_ASSIGN(const PoolInfo pool, co_await agent->AskWithin<PoolInfo>(
                                          gpu, wire::GetPoolT{.pool = cache.id}, deadline));
    const wire::TrimPoolT trim{
        .pool = cache.id,
        .keep_bytes = SaturatingSubtract(pool.usage.reserved_bytes, bytes - freed)};
    GK_CO_ASSIGN(const TrimResult trimmed,
                 co_await agent->AskWithin<TrimResult>(gpu, trim, deadline));
    freed += std::min(trimmed.released_bytes, bytes - freed);
  }
  co_return freed;
}

// A source that has given less than it said is not asked again, so that making room ends.
void Deplete(PreemptionSources& sources, const PlannedStep& planned, uint64_t freed) {
  const auto is_it = [&](const auto& source) { return source.process == planned.step.process; };
  if (planned.step.kind == RoomStep::Kind::kSuspend) {
    std::erase_if(sources.victims, is_it);
    std::erase_if(sources.lower, is_it);
  } else if (!planned.trims || freed < planned.step.freed_bytes) {
    std::erase_if(sources.reclaimable, is_it);
  } else {
    PreemptionSources::ReclaimSource& source = *std::ranges::find_if(sources.reclaimable, is_it);
    source.pool_bytes = SaturatingSubtract(source.pool_bytes, freed);
    source.cached_bytes = SaturatingSubtract(source.cached_bytes, freed);
  }
}

}  // namespace

Result<> CheckStillWanted(const LeaseTable& table, const LeaseRecord& lease) {
  const LeaseRecord* current = table.Current(lease);
  if (current != nullptr && current->state == LeaseRecord::State::kPending) return {};
  return Fail(Reason::kLeaseFailed, "Lease {} was deleted before it could be granted.", lease.id);
}

bool Preemptor::MayOutrank(const LeaseRequest& request) const {
  return request.priority > 0 ||
         std::ranges::any_of(records_->journal().leases, [&](const auto& entry) {
           return entry.second.priority < request.priority;
         });
}

bool Preemptor::MayMakeRoom(const LeaseRequest& request) const {
  return request.may_reclaim || !request.may_suspend.empty() || MayOutrank(request);
}

int32_t Preemptor::PriorityOf(const ProcessKey& process) const {
  std::optional<int32_t> highest;
  for (const LeaseRecord& lease : records_->journal().leases | std::views::values) {
    if (lease.members.contains(process)) highest = std::max(highest, std::optional(lease.priority));
  }
  return highest.value_or(0);
}

Async<Preemptor::Survey> Preemptor::FindSources(std::string gpu, LeaseRequest request) const {
  GK_CO_ASSIGN(const ProcessList list, co_await processes_->List(gpu, ProcReader::Lane::kMain));
  if (list.pid_error) co_return Survey{.notes = " " + list.pid_error->message};
  Survey survey;
  survey.sources.victims = co_await CheckVictims(request.may_suspend, list, survey);
  if (MayOutrank(request)) {
    std::vector<ProcessKey> lower;
    for (const ProcessStatus& process : list.processes) {
      const ProcessKey& key = process.identity.key;
      if (std::ranges::contains(request.may_suspend, key)) continue;
      if (const int32_t priority = PriorityOf(key); priority < request.priority) {
        lower.push_back(key);
      } else {
        Note(survey.notes, key,
             {.message = std::format("Its priority of {} is not lower.", priority)});
      }
    }
    survey.sources.lower = co_await CheckVictims(std::move(lower), list, survey);
    survey.sources.lower.resize(std::min(survey.sources.lower.size(), kMaxLowerVictims));
  }
  if (request.may_reclaim) co_await AddReclaimable(gpu, request, list, survey);
  co_return survey;
}

asio::awaitable<void> Preemptor::AddReclaimable(std::string gpu, const LeaseRequest& request,
                                                const ProcessList& list, Survey& survey) const {
  const auto ask = [this, gpu,
                    &request](ProcessStatus process) -> Async<PreemptionSources::ReclaimSource> {
    if (request.by_user) GK_CO_TRY(CheckOwns(request.owner, process.identity, *records_));
    co_return co_await EstimateReclaim(gpu, std::move(process));
  };
  const auto sources =
      co_await Gather<PreemptionSources::ReclaimSource>(*loop_, list.processes, ask);
  for (const auto& [process, source] : std::views::zip(list.processes, sources)) {
    if (source) {
      survey.sources.reclaimable.push_back(*source);
    } else {
      Note(survey.notes, process.identity.key, source.error());
    }
  }
}

asio::awaitable<std::vector<PreemptionSources::Victim>> Preemptor::CheckVictims(
    std::vector<ProcessKey> processes, const ProcessList& list, Survey& survey) const {
  std::erase_if(processes, [&](const ProcessKey& key) {
    const auto found = std::ranges::find_if(
        list.processes, [&](const ProcessStatus& process) { return process.identity.key == key; });
    const bool is_absent = found == list.processes.end();
    if (!is_absent && !found->suspension) return false;
    Note(survey.notes, key,
         {.message =
              is_absent ? "It is not on this GPU." : "It is suspended already, or resuming."});
    return true;
  });
  const auto check = [this](const ProcessKey& process) {
    return suspender_->CheckSuspend(process);
  };
  const auto estimates = co_await Gather<Suspended>(*loop_, processes, check);
  std::vector<PreemptionSources::Victim> victims;
  for (const auto& [process, estimate] : std::views::zip(processes, estimates)) {
    if (estimate) {
      victims.push_back({process, estimate->released_bytes, PriorityOf(process)});
    } else {
      Note(survey.notes, process, estimate.error());
    }
  }
  co_return victims;
}

Async<PreemptionSources::ReclaimSource> Preemptor::EstimateReclaim(std::string gpu,
                                                                   ProcessStatus process) const {
  GK_CO_TRY(CheckCanBeAsked(process));
  GK_CO_ASSIGN(const Reclaimed caches, co_await ReclaimAsDescribed(*processes_, process.agent, gpu,
                                                                   ReclaimOptions::Estimate()));
  PreemptionSources::ReclaimSource source{process.identity.key, caches.released_bytes};
  for (const Release& cache : caches.releases) {
    if (cache.source == Release::Source::kPool)
      source.pool_bytes = SaturatingAdd(source.pool_bytes, cache.released_bytes);
  }
  source.pool_bytes = std::min(source.pool_bytes, source.cached_bytes);
  // PyTorch empties its caches on all GPUs at once, also within a lease on another.
  for (const LeaseRecord* lease : records_->LeasesOn("")) {
    if (lease->gpu != gpu && lease->members.contains(source.process)) source.cached_bytes = 0;
  }
  co_return source;
}

Async<> Preemptor::MakeRoom(LeaseRecord lease, Survey survey) {
  while (true) {
    GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await admission_->ReadSnapshot(lease.gpu));
    GK_CO_TRY(CheckStillWanted(*table_, lease));
    GK_CO_TRY(suspender_->CheckNotStopping());
    const auto plan = PlanPreemption(snapshot, *table_->Current(lease), survey.sources);
    if (!plan) {
      auto failure = FailWithShortage(snapshot.ToGrant(lease),
                                      std::format("Making room did not suffice. The lease needs {}",
                                                  FormatBytes(lease.size_bytes)));
      failure.error().message += survey.notes;
      co_return failure;
    }
    if (plan->empty()) co_return Result<>();
    const PlannedStep& planned = plan->front();
    const Result<uint64_t> freed = co_await TakeStep(lease, planned);
    if (!freed) Note(survey.notes, planned.step.process, freed.error());
    Deplete(survey.sources, planned, freed.value_or(0));
    if (freed.value_or(0) == 0) continue;
    table_->Change(lease, [&](LeaseRecord& changed) {
      changed.room_steps.push_back({planned.step.kind, planned.step.process, *freed});
    });
  }
}

Async<uint64_t> Preemptor::TakeStep(const LeaseRecord& lease, PlannedStep planned) {
  if (planned.step.kind == RoomStep::Kind::kReclaim) {
    GK_CO_ASSIGN(const uint64_t freed, co_await Reclaim(lease.gpu, planned));
    count_reclaimed_(lease.gpu, freed);
    co_return freed;
  }
  const SuspendOptions options{.lease_id = lease.id};
  GK_CO_ASSIGN(const Suspended suspended,
               co_await suspender_->Suspend(planned.step.process, options, kNoDeadline));
  co_return suspended.released_bytes + suspended.moved_bytes;
}

Async<uint64_t> Preemptor::Reclaim(std::string gpu, PlannedStep planned) const {
  GK_CO_ASSIGN(const auto agent, co_await agents_->Reach(planned.step.process));
  const ReclaimOptions options =
      planned.trims ? ReclaimOptions::Estimate() : ReclaimOptions::Release();
  GK_CO_ASSIGN(const Reclaimed caches,
               co_await ReclaimAsDescribed(*processes_, agent, gpu, options));
  if (!planned.trims) co_return caches.released_bytes;
  co_return co_await TrimPools(agent, gpu, caches.releases, planned.step.freed_bytes);
}

}  // namespace gpukeeper
