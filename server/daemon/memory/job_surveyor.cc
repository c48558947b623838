#include "server/daemon/memory/job_surveyor.h"

#include <algorithm>
#include <format>
#include <ranges>
#include <utility>

#include "server/daemon/jobs/ownership.h"
#include "server/daemon/jobs/reclaim.h"

namespace gpukeeper {
namespace {

// A job runs this many times as long as an exchange, or a try at one, has kept jobs still.
constexpr int kRunFactor = 10;
constexpr std::chrono::minutes kMaxTurn{10};
// Before a job that cannot be suspended is tried again.
constexpr std::chrono::seconds kRefusalPause{30};

bool MayLend(const Agent& agent) {
  return agent.has_barrier() &&
         (agent.allows(Permission::kReclaim) || agent.allows(Permission::kSuspend));
}

}  // namespace

bool JobSurveyor::MayFindAny() const {
  return std::ranges::any_of(agents_->List(), [](const auto& agent) { return MayLend(*agent); }) ||
         std::ranges::any_of(records_->journal().leases | std::views::values,
                             [this](const LeaseRecord& lease) { return loans_->IsVacant(lease); });
}

JobSurveyor::Memo JobSurveyor::MemoOf(const ProcessKey& process) const {
  const auto found = memos_.find(process);
  return found == memos_.end() ? Memo() : found->second;
}

asio::awaitable<LendingFacts> JobSurveyor::Survey(std::string gpu, const MemorySnapshot& snapshot) {
  std::erase_if(memos_, [this](const auto& entry) { return !agents_->Find(entry.first); });
  std::vector<std::shared_ptr<Agent>> agents;
  for (const GpuProcess& gpu_process : snapshot.gpu_processes) {
    const ProcessKey& process = gpu_process.ancestry.key;
    const std::shared_ptr<Agent> agent = agents_->Find(process);
    if (agent && MayLend(*agent) && records_->suspension(process) == nullptr &&
        !waits_->IsAllocating(process))
      agents.push_back(agent);
  }
  LendingFacts facts;
  const auto ask = [this](const std::shared_ptr<Agent>& agent) { return Ask(agent); };
  const auto answers =
      co_await Gather<JobFacts>(*loop_, agents, ask, Clock::now() + Agent::kTimeout);
  for (const Result<JobFacts>& answer : answers) {
    if (answer) facts.jobs.push_back(*answer);
  }
  co_await MarkWorking(gpu, facts.jobs);
  const auto add_caches = [this, gpu](const JobFacts& job) { return WithCaches(gpu, job); };
  const auto with_caches = co_await Gather<JobFacts>(*loop_, facts.jobs, add_caches);
  for (auto [job, whole] : std::views::zip(facts.jobs, with_caches)) job = whole.value_or(job);

  for (const LeaseRecord& lease : snapshot.leases) {
    if (loans_->IsEnforced(lease)) facts.enforced.insert(lease.id);
    if (loans_->IsVacant(lease)) facts.vacant.insert(lease.id);
  }
  co_return facts;
}

Async<JobFacts> JobSurveyor::Ask(std::shared_ptr<Agent> agent) const {
  GK_CO_ASSIGN(const CudaActivity activity, co_await agent->DescribeActivity());
  const Memo memo = MemoOf(agent->key());
  JobFacts job{.process = agent->key(),
               .priority = PriorityOf(agent->key(), records_->journal()),
               .can_give = agent->allows(Permission::kReclaim),
               .can_sleep = CanSleep(agent->key()),
               .turn_end = memo.turn_end.value_or(agent->connect_time() + options_.time_slice),
               .has_just_failed = HasJustFailed(agent->key())};
  job.has_borrowed =
      memo.has_borrowed ||
      std::ranges::any_of(records_->journal().leases | std::views::values,
                          [&](const LeaseRecord& lease) {
                            return lease.members.contains(job.process) && !lease.room_steps.empty();
                          });
  // A call that has waited for room began long before it went on.
  const Clock::time_point active =
      std::max(activity.last_call.value_or(Clock::now()), memo.served_at);
  if (Clock::now() - active >= options_.idle_after) job.idle_since = active;
  co_return job;
}

asio::awaitable<void> JobSurveyor::MarkWorking(std::string gpu, std::vector<JobFacts>& jobs) const {
  if (std::ranges::none_of(jobs, [](const JobFacts& job) { return job.idle_since.has_value(); }))
    co_return;
  const Result<std::shared_ptr<Gpu>> device = co_await inventory_->Find(gpu);
  if (!device) co_return;
  const auto read = [within = std::chrono::ceil<std::chrono::microseconds>(options_.idle_after)](
                        const nvml::Nvml& nvml, const nvml::Position& position) {
    return nvml.ReadWorking(position, within);
  };
  // Where the driver cannot tell, a reclaim or a suspension still waits for the work to end.
  const Result<std::set<int>> working = co_await (*device)->ReadIfWhole<std::set<int>>(read);
  for (JobFacts& job : jobs) {
    if (working && working->contains(job.process.pid)) job.idle_since.reset();
  }
}

Async<JobFacts> JobSurveyor::WithCaches(std::string gpu, JobFacts job) {
  const std::shared_ptr<Agent> agent = agents_->Find(job.process);
  if (!agent || !job.can_give || !job.idle_since) co_return job;
  if (const Memo memo = MemoOf(job.process);
      Clock::now() >= memo.caches_end || *job.idle_since > memo.caches_time) {
    GK_CO_TRY(co_await agent->Describe(Agent::kTimeout));
    GK_CO_ASSIGN(const auto caches, co_await EstimateReclaim(gpu, agent));
    Memo& changed = memos_[job.process];
    changed.caches = caches;
    changed.caches_time = Clock::now();
    // A framework's cache can grow without a CUDA call.
    changed.caches_end = Clock::now() + std::chrono::milliseconds(500);
  }
  job.cached_bytes = memos_[job.process].caches.cached_bytes;
  job.pool_bytes = memos_[job.process].caches.pool_bytes;
  co_return job;
}

Async<PreemptionSources::ReclaimSource> JobSurveyor::EstimateReclaim(
    std::string gpu, std::shared_ptr<Agent> agent) const {
  GK_CO_ASSIGN(const Reclaimed caches,
               co_await ReclaimAsDescribed(*processes_, agent, gpu, ReclaimOptions::Estimate()));
  PreemptionSources::ReclaimSource source{agent->key(), caches.released_bytes};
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

asio::awaitable<bool> JobSurveyor::Verify(std::string gpu, std::vector<ProcessKey> processes) {
  std::erase_if(processes, [this](const ProcessKey& process) {
    return MemoOf(process).is_verified || HasJustFailed(process);
  });
  const auto check = [this](const ProcessKey& process) {
    return suspender_->CheckSuspend(process);
  };
  const auto estimates = co_await Gather<Suspended>(*loop_, processes, check);
  for (const auto& [process, estimate] : std::views::zip(processes, estimates))
    NoteSuspension(gpu, process, estimate.transform([](const Suspended&) {}), {});
  co_return std::ranges::all_of(estimates, &Result<Suspended>::has_value);
}

Async<> JobSurveyor::CheckStillIdle(ProcessKey process) const {
  GK_CO_ASSIGN(const std::shared_ptr<Agent> agent, co_await agents_->Reach(process));
  GK_CO_ASSIGN(const JobFacts job, co_await Ask(agent));
  if (job.idle_since) co_return Result<>();
  co_return Fail(Reason::kBusy, "It is no longer idle.");
}

bool JobSurveyor::CanSleep(const ProcessKey& process) const {
  const std::shared_ptr<Agent> agent = agents_->Find(process);
  constexpr int kMaxPassingFailures = 3;
  const Memo memo = MemoOf(process);
  const bool is_refused = HasJustFailed(process) && memo.failure &&
                          (memo.failure->reason == Reason::kNotSuspendable ||
                           memo.failures_in_a_row > kMaxPassingFailures);
  return agent && agent->allows(Permission::kSuspend) && !is_refused;
}

std::string JobSurveyor::ExplainFailures(const MemorySnapshot& snapshot) const {
  constexpr size_t kMaxBytes = 512;
  std::string notes;
  for (const GpuProcess& gpu_process : snapshot.gpu_processes) {
    const Memo memo = MemoOf(gpu_process.ancestry.key);
    if (memo.failure && Clock::now() < memo.failure_end && notes.size() < kMaxBytes)
      notes += std::format(" Process {} stays awake: {}", gpu_process.ancestry.key.pid,
                           memo.failure->message);
  }
  return notes;
}

void JobSurveyor::NoteSuspension(const std::string& gpu, const ProcessKey& process,
                                 const Result<>& outcome, Clock::duration took) {
  Memo& memo = memos_[process];
  // One that passes its dry run and fails its suspension must not count as cured by the next dry
  // run.
  if (!outcome || took > Clock::duration::zero())
    memo.failures_in_a_row = outcome ? 0 : memo.failures_in_a_row + 1;
  memo.is_verified = outcome.has_value();
  memo.caches_end = std::min(memo.caches_end, Clock::now());
  if (outcome) {
    memo.failure.reset();
    return;
  }
  const Error& error = outcome.error();
  const Clock::duration least =
      error.reason == Reason::kNotSuspendable ? kRefusalPause : std::chrono::seconds(1);
  memo.failure_end = Clock::now() + std::clamp<Clock::duration>(kRunFactor * took, least, kMaxTurn);
  if (const auto before = std::exchange(memo.failure, error);
      before && before->reason == error.reason)
    return;
  on_notice_({LendingNotice::Kind::kStaysAwake,
              gpu,
              std::format("Process {} stays awake, though its memory is wanted. {}", process.pid,
                          error.message),
              {.lender = Loan::Party{process}}});
}

void JobSurveyor::NoteReclaim(const ProcessKey& process, bool gave_less) {
  Memo& memo = memos_[process];
  memo.caches = {};
  memo.caches_time = Clock::now();
  memo.caches_end = gave_less ? Clock::now() + kRefusalPause : Clock::now();
}

void JobSurveyor::NoteServed(const ProcessKey& process, bool begins_turn,
                             Clock::duration exchange) {
  Memo& memo = memos_[process];
  memo.served_at = Clock::now();
  if (begins_turn)
    memo.turn_end =
        Clock::now() +
        std::max(options_.time_slice, std::min<Clock::duration>(kRunFactor * exchange, kMaxTurn));
}

}  // namespace gpukeeper
