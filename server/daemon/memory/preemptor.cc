#include "server/daemon/memory/preemptor.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <ranges>
#include <string>
#include <utility>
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

// A source that has given less than it said is not asked the same again, so that making room ends.
void Deplete(PreemptionSources& sources, const PlannedStep& planned, uint64_t freed) {
  const auto is_it = [&](const auto& source) { return source.process == planned.step.process; };
  const bool gave_less = freed < planned.step.freed_bytes;
  if (planned.step.kind == RoomStep::Kind::kSuspend) {
    std::erase_if(sources.victims, is_it);
    std::erase_if(sources.lower, is_it);
  } else if (planned.step.kind == RoomStep::Kind::kLend) {
    std::erase_if(sources.lenders, [&](const auto& lender) {
      return gave_less && lender.lease_id == planned.lease_id;
    });
  } else {
    const auto deplete = [&](std::vector<PreemptionSources::ReclaimSource>& caches) {
      if (!planned.trims) std::erase_if(caches, is_it);
      for (PreemptionSources::ReclaimSource& source : caches | std::views::filter(is_it)) {
        // A whole reclaim also gets what the job has freed and not waited for.
        source.pool_bytes = gave_less ? 0 : SaturatingSubtract(source.pool_bytes, freed);
        source.cached_bytes = SaturatingSubtract(source.cached_bytes, freed);
      }
    };
    deplete(sources.reclaimable);
    for (auto& lender : sources.lenders) deplete(lender.caches);
  }
}

LendingNotice NoticeOf(const std::string& gpu, const Demand& demand, const PlannedStep& taken,
                       Clock::duration duration) {
  constexpr std::array kHow = {"from its caches", "by being suspended", "out of its unused part"};
  constexpr std::array kWhy = {"the caller asked for that", "it was idle", "its priority is lower",
                               "its turn was over"};
  const RoomStep& step = taken.step;
  return {
      LendingNotice::Kind::kLent,
      gpu,
      std::format("{} gave {} to {} {}, because {}.",
                  taken.lease_id.empty() ? std::format("Process {}", step.process.pid)
                                         : "Lease " + taken.lease_id,
                  FormatBytes(step.freed_bytes), demand.Who(),
                  kHow.at(std::to_underlying(step.kind)), kWhy.at(std::to_underlying(taken.cause))),
      {Loan::Party{step.process, taken.lease_id}, Loan::Party{demand.process, demand.lease.id},
       step.freed_bytes, duration}};
}

}  // namespace

bool Preemptor::MayOutrank(const LeaseRequest& request) const {
  return request.priority > 0 ||
         std::ranges::any_of(records_->journal().leases, [&](const auto& entry) {
           return entry.second.priority < request.priority;
         });
}

bool Preemptor::MayDisturb(const LeaseRequest& request) const {
  return request.may_reclaim || !request.may_suspend.empty() || MayOutrank(request);
}

Async<Preemptor::Survey> Preemptor::FindLenders(std::string gpu, Demand demand) const {
  if (!surveyor_->MayFindAny()) co_return Survey();
  GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await admission_->ReadSnapshot(gpu));
  const LendingFacts facts = co_await surveyor_->Survey(gpu, snapshot);
  Survey survey{FindLendingSources(snapshot, facts, demand, Clock::now())};
  PreemptionSources& sources = survey.sources;
  if (!PlanPreemption(snapshot, demand,
                      {.reclaimable = sources.reclaimable, .lenders = sources.lenders})) {
    co_await surveyor_->Verify(gpu, sources.victims |
                                        std::views::transform(&PreemptionSources::Victim::process) |
                                        std::ranges::to<std::vector>());
    std::erase_if(sources.victims,
                  [this](const auto& victim) { return surveyor_->HasJustFailed(victim.process); });
  }
  survey.notes = surveyor_->ExplainFailures(snapshot);
  const bool has_idle = std::ranges::any_of(facts.jobs, [&](const JobFacts& job) {
    return job.idle_since && job.priority == demand.priority;
  });
  if (has_idle && !demand.can_sleep)
    survey.notes += " Idle jobs lend more than caches only to a holder that allows suspend.";
  for (const JobFacts& job : facts.jobs) {
    if (job.idle_since && job.priority > demand.priority)
      Note(survey.notes, job.process,
           {.message = std::format("Its priority of {} is higher.", job.priority)});
    if (!job.idle_since && job.priority == demand.priority && demand.can_sleep)
      Note(survey.notes, job.process, {.message = "It is busy."});
  }
  co_return survey;
}

Async<Preemptor::Survey> Preemptor::FindSourcesToGrow(const LeaseRecord& lease) const {
  const bool can_sleep = !lease.members.empty() &&
                         std::ranges::all_of(lease.members, [this](const ProcessKey& member) {
                           return surveyor_->CanSleep(member);
                         });
  return FindLenders(lease.gpu,
                     {.lease = lease, .priority = lease.priority, .can_sleep = can_sleep});
}

Async<Preemptor::Survey> Preemptor::FindSources(std::string gpu, LeaseRequest request) const {
  const Demand demand{.lease = request.Draft(request.ids[0], "", {}),
                      .priority = request.priority,
                      .can_sleep = request.holder_allows_suspend};
  GK_CO_ASSIGN(Survey survey, co_await FindLenders(gpu, demand));
  if (!MayDisturb(request)) co_return survey;

  GK_CO_ASSIGN(const ProcessList list, co_await processes_->List(gpu, ProcReader::Lane::kMain));
  if (list.pid_error) co_return Survey{.notes = " " + list.pid_error->message};
  const auto named = co_await CheckVictims(request.may_suspend, Cause::kAsked, list, survey);
  std::erase_if(survey.sources.victims, [&](const auto& victim) {
    return std::ranges::contains(request.may_suspend, victim.process);
  });
  survey.sources.victims.insert_range(survey.sources.victims.begin(), named);
  if (MayOutrank(request)) {
    std::vector<ProcessKey> lower;
    for (const ProcessStatus& process : list.processes) {
      const ProcessKey& key = process.identity.key;
      if (std::ranges::contains(request.may_suspend, key)) continue;
      if (const int32_t priority = PriorityOf(key, records_->journal());
          priority < request.priority) {
        lower.push_back(key);
      } else {
        Note(survey.notes, key,
             {.message = std::format("Its priority of {} is not lower.", priority)});
      }
    }
    survey.sources.lower = co_await CheckVictims(std::move(lower), Cause::kPriority, list, survey);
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
    GK_CO_TRY(CheckCanBeAsked(process));
    co_return co_await surveyor_->EstimateReclaim(gpu, process.agent);
  };
  const auto sources =
      co_await Gather<PreemptionSources::ReclaimSource>(*loop_, list.processes, ask);
  for (const auto& [process, source] : std::views::zip(list.processes, sources)) {
    if (source) {
      std::erase_if(survey.sources.reclaimable,
                    [&](const auto& idle) { return idle.process == source->process; });
      survey.sources.reclaimable.push_back(*source);
    } else {
      Note(survey.notes, process.identity.key, source.error());
    }
  }
}

asio::awaitable<std::vector<PreemptionSources::Victim>> Preemptor::CheckVictims(
    std::vector<ProcessKey> processes, Cause cause, const ProcessList& list, Survey& survey) const {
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
      victims.push_back({process, cause == Cause::kAsked ? estimate->released_bytes : 0,
                         PriorityOf(process, records_->journal()), cause});
    } else {
      Note(survey.notes, process, estimate.error());
    }
  }
  co_return victims;
}

Async<> Preemptor::MakeRoom(std::string gpu, Demand demand, Survey survey, CheckWanted check_wanted,
                            std::function<void(const RoomStep&)> on_step) {
  while (true) {
    GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await admission_->ReadSnapshot(gpu));
    GK_CO_TRY(check_wanted());
    GK_CO_TRY(suspender_->CheckNotStopping());
    if (const LeaseRecord* lease = records_->lease(demand.lease.id))
      demand.lease.members = lease->members;
    const auto plan = PlanPreemption(snapshot, demand, survey.sources);
    if (!plan) {
      const Shortage shortage = demand.In(snapshot);
      auto failure = FailWithShortage(
          shortage,
          demand.kind == Demand::Kind::kLease
              ? std::format("Making room did not suffice. The lease needs {}",
                            FormatBytes(demand.lease.size_bytes))
              : std::format("Making room did not suffice. It needs {}",
                            FormatBytes(shortage.available_bytes + shortage.shortfall_bytes)));
      failure.error().message += survey.notes;
      co_return failure;
    }
    if (plan->empty()) co_return Result<>();

    PlannedStep planned = plan->front();
    const Clock::time_point began = Clock::now();
    const Result<uint64_t> freed = co_await TakeStep(gpu, demand, planned, check_wanted);
    if (!freed) Note(survey.notes, planned.step.process, freed.error());
    Deplete(survey.sources, planned, freed.value_or(0));
    if (freed.value_or(0) == 0) continue;
    planned.step.freed_bytes = *freed;
    on_notice_(NoticeOf(gpu, demand, planned, Clock::now() - began));
    on_step(planned.step);
  }
}

Async<uint64_t> Preemptor::TakeStep(std::string gpu, const Demand& demand, PlannedStep planned,
                                    CheckWanted check_wanted) {
  const RoomStep& step = planned.step;
  if (planned.cause == Cause::kIdle && agents_->Find(step.process))
    GK_CO_TRY(co_await surveyor_->CheckStillIdle(step.process));
  if (step.kind == RoomStep::Kind::kSuspend)
    co_return co_await Suspend(gpu, demand, planned, check_wanted);
  if (step.kind == RoomStep::Kind::kLend) {
    GK_CO_TRY(co_await loans_->Lend(planned.lease_id, step.freed_bytes));
    co_return step.freed_bytes;
  }
  const Result<uint64_t> freed = co_await Reclaim(gpu, planned);
  surveyor_->NoteReclaim(step.process, !planned.trims && freed.value_or(0) < step.freed_bytes);
  count_reclaimed_(gpu, freed.value_or(0));
  co_return freed;
}

Async<uint64_t> Preemptor::Suspend(std::string gpu, const Demand& demand, PlannedStep planned,
                                   CheckWanted check_wanted) {
  const ProcessKey process = planned.step.process;
  const bool is_idle = planned.cause == Cause::kIdle;
  const auto was_called_off = std::make_shared<bool>(false);
  const auto check = [=, this] {
    const SuspensionRecord* suspension = records_->suspension(process);
    Result<> wanted = check_wanted();
    if (is_idle && suspension != nullptr && suspension->wanted)
      wanted = Fail(Reason::kBusy, "It is no longer idle.");
    if (waits_->IsAllocating(process))
      wanted = Fail(Reason::kBusy, "An allocation of its own waits for room.");
    *was_called_off = !wanted;
    return wanted;
  };
  // An idle job sleeps on when the lease has ended.
  const SuspendOptions options{.lease_id = is_idle ? "" : demand.lease.id,
                               .asleep = planned.cause != Cause::kAsked,
                               .keeps_caches = planned.cause > Cause::kIdle,
                               .check_wanted = check};
  const Clock::time_point began = Clock::now();
  const Result<Suspended> suspended = co_await suspender_->Suspend(process, options, kNoDeadline);
  if (options.asleep && !*was_called_off)
    surveyor_->NoteSuspension(gpu, process, suspended.transform([](const Suspended&) {}),
                              Clock::now() - began);
  GK_CO_TRY(suspended);
  loans_->EndLoansOfSuspended(gpu);
  const uint64_t freed = suspended->released_bytes + suspended->moved_bytes;
  surveyor_->SetFormerBytes(process, is_idle ? 0 : freed);
  co_return freed;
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
