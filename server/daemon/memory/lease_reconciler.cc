#include "server/daemon/memory/lease_reconciler.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <ranges>
#include <set>
#include <string>
#include <utility>

#include "core/nvml/readings.h"
#include "server/daemon/memory/holders.h"

namespace gpukeeper {
namespace {

using LeaseState = LeaseRecord::State;

constexpr std::chrono::milliseconds kPeriod{250};
// A holder without the agent has only the time that its context takes to appear.
constexpr std::chrono::milliseconds kPeriodBeforeClaim{20};
// For agents to connect again after a restart. Their workloads must not lose memory to a hold.
constexpr std::chrono::seconds kAgentGrace{1};
constexpr std::chrono::seconds kHoldRetry{2};
// How often a GPU's processes are listed while neither its memory nor any lease changes.
constexpr std::chrono::seconds kPeriodUnchanged{2};
// While they do change, the pause after each Reconcile is this many times as long as it took.
constexpr int kPauseFactor = 10;

bool LacksHold(const LeaseRecord& lease) {
  return lease.state == LeaseState::kHeld && !lease.held_bytes;
}

// Its job may have started already, and without the lease would run with no limit or guarantee.
// On MIG it has neither anyway, and cannot wait.
bool OutlastsShortage(const LeaseRecord& lease) {
  return (lease.has_holder() || lease.may_wait) && !nvml::IsMigUuid(lease.gpu);
}

std::set<ProcessKey> ProcessesOf(const LeaseRecord& lease) {
  std::set<ProcessKey> processes = lease.members;
  if (lease.holder.process) processes.insert(*lease.holder.process);
  return processes;
}

// An acknowledged lease comes before resumptions, and before leases whose room is yet to be made.
Shortage ToKeep(MemorySnapshot snapshot, const LeaseRecord& lease) {
  snapshot.kept_room = {};
  std::erase_if(snapshot.leases,
                [](const LeaseRecord& other) { return other.state == LeaseState::kPending; });
  for (GpuProcess& gpu_process : snapshot.gpu_processes) {
    if (gpu_process.presence == GpuProcess::Presence::kReturning)
      gpu_process.presence = GpuProcess::Presence::kSuspended;
  }
  return snapshot.ToGrant(lease);
}

// While pids are untrusted, only a process younger than the daemon is surely of its namespace.
asio::awaitable<std::set<ProcessKey>> FindEnded(ProcReader& proc, std::set<ProcessKey> processes) {
  const Result<> trusted = co_await proc.CheckPids();
  if (trusted || processes.empty()) co_return co_await proc.FindEnded(std::move(processes));
  const Result<ProcessIdentity> daemon = co_await proc.Resolve(ProcessKey{getpid()});
  std::set<ProcessKey> ended;
  for (const ProcessKey& key : processes) {
    if (!daemon || key.start <= daemon->key.start) continue;
    const Result<ProcessIdentity> process = co_await proc.Resolve(key);
    if (process ? process->zombie : process.error().reason == Reason::kNotFound) ended.insert(key);
  }
  co_return ended;
}

}  // namespace

LeaseReconciler::LeaseReconciler(Loop& loop, const TimeSource& time, Records& records,
                                 const Inventory& inventory, ProcReader& proc, Admission& admission,
                                 Holds& holds, LeaseTable& table, HolderFinder& holders,
                                 LeaseQueue& queue, Clock::duration unclaimed_timeout)
    : time_(&time),
      records_(&records),
      inventory_(&inventory),
      proc_(&proc),
      admission_(&admission),
      holds_(&holds),
      table_(&table),
      holders_(&holders),
      queue_(&queue),
      unclaimed_timeout_(unclaimed_timeout),
      reconciling_(loop),
      hear_journal_(records.journal_listeners().Add([this] {
        ++journal_version_;
        table_->wakeup().Notify();
      })),
      next_hold_(time.Now() + kAgentGrace) {}

Async<> LeaseReconciler::Run() {
  Clock::time_point next_expiry;
  while (true) {
    if (Clock::now() >= next_expiry) {
      next_expiry = Clock::now() + kPeriod;
      co_await Expire();
      co_await ExpireQueued();
    }
    holds_->StopIdleWorkers();
    for (const LeaseRecord* lease : records_->LeasesOn("")) {
      if (lease->state != LeaseState::kFailed)
        reconciling_.Join(lease->gpu, [this, gpu = lease->gpu] { return ReconcileIfChanged(gpu); });
    }
    for (const std::string& gpu : holds_->bookings() | std::views::keys)
      reconciling_.Join(gpu, [this, gpu] { return ReconcileIfChanged(gpu); });
    co_await Sleep(kPeriodBeforeClaim);
    co_await table_->wakeup().Wait(NextRound());
  }
}

Deadline LeaseReconciler::NextRound() const {
  const auto leases = records_->journal().leases | std::views::values;
  if (leases.empty() && !holds_->has_workers() && holds_->bookings().empty() &&
      records_->journal().suspensions.empty() && records_->journal().queue.empty())
    return kNoDeadline;
  const bool awaits_holder = std::ranges::any_of(leases, [this](const LeaseRecord& lease) {
    // Between two of its processes, a claimed lease's next one may have no agent.
    const bool is_between =
        lease.state == LeaseState::kClaimed && lease.members.empty() && holds_->Find(lease);
    return (lease.state == LeaseState::kHeld || is_between) && lease.has_holder();
  });
  return awaits_holder ? Clock::now() : Clock::now() + kPeriod;
}

asio::awaitable<std::set<std::string>> LeaseReconciler::FindLivingJobs(Clock::time_point now) {
  std::set<std::string> jobs;
  std::set<ProcessKey> known;
  for (const LeaseRecord* lease : records_->LeasesOn("")) {
    const std::string job = lease->holder.JobKey();
    if (job.empty() || !lease->members.empty() || now < table_->ExpiryOf(*lease)) continue;
    jobs.insert(job);
    if (job_processes_.contains(job)) known.insert(job_processes_.at(job));
  }
  const std::set<ProcessKey> ended = co_await FindEnded(*proc_, known);
  if (known.size() == jobs.size() && ended.empty()) co_return jobs;
  const auto found = co_await proc_->FindJobProcesses();
  if (!found) co_return jobs;
  job_processes_ = *found;
  std::erase_if(jobs, [this](const std::string& job) { return !job_processes_.contains(job); });
  co_return jobs;
}

asio::awaitable<void> LeaseReconciler::Expire() {
  const Clock::time_point now = time_->Now();
  const std::set<std::string> living_jobs = co_await FindLivingJobs(now);
  std::set<ProcessKey> processes;
  for (const LeaseRecord* lease : records_->LeasesOn(""))
    processes.insert_range(ProcessesOf(*lease));
  const std::set<ProcessKey> ended = co_await FindEnded(*proc_, std::move(processes));
  // The end of a suspended one counts once the suspender has seen it.
  const auto has_ended = [&](const ProcessKey& process) {
    return ended.contains(process) && records_->suspension(process) == nullptr;
  };
  for (const LeaseRecord* lease : records_->LeasesOn("")) {
    if (lease->state == LeaseState::kPending) continue;
    // The ledger also knows processes that are outside the daemon's pid namespace.
    const std::shared_ptr<const Hold> hold = holds_->Find(*lease);
    const bool lives = lease->state != LeaseState::kFailed &&
                       (!std::ranges::all_of(ProcessesOf(*lease), has_ended) ||
                        (hold && !hold->ledger.LiveMembers().empty()));
    if (lives) table_->NoteInUse(*lease);
    // The job of a lease that still lists members has not been looked for yet.
    const std::string job = lease->holder.JobKey();
    const bool has_job = lease->state != LeaseState::kFailed && !job.empty() &&
                         (!lease->members.empty() || living_jobs.contains(job));
    if (!lives && !has_job && now >= table_->ExpiryOf(*lease)) {
      table_->End(*lease, "has expired");
    } else if (!lives && !has_job && IsForgotten(*lease)) {
      table_->Fail(*lease, {Reason::kLeaseFailed,
                            std::format("It had no job and no renewal for {}, while others waited.",
                                        FormatDuration(std::chrono::ceil<std::chrono::milliseconds>(
                                            unclaimed_timeout_)))});
    } else {
      table_->Change(*lease, [&](LeaseRecord& changed) {
        for (std::set<ProcessKey>* processes : {&changed.members, &changed.gated, &changed.ungated})
          std::erase_if(*processes, has_ended);
      });
    }
  }
}

asio::awaitable<void> LeaseReconciler::ExpireQueued() {
  std::vector<QueuedRequest> overdue;
  std::set<ProcessKey> holders;
  for (const QueuedRequest& queued : records_->journal().queue | std::views::values) {
    if (time_->Now() < queue_->ExpiryOf(queued)) continue;
    overdue.push_back(queued);
    if (queued.request.holder.process) holders.insert(*queued.request.holder.process);
  }
  if (overdue.empty()) co_return;
  const std::set<ProcessKey> ended = co_await FindEnded(*proc_, std::move(holders));
  for (const QueuedRequest& queued : overdue) {
    if (queue_->Current(queued) == nullptr || time_->Now() < queue_->ExpiryOf(queued)) continue;
    if (queued.request.holder.process && !ended.contains(*queued.request.holder.process)) {
      queue_->Renew(queued);
    } else {
      queue_->Remove(queued, "has expired");
    }
  }
}

bool LeaseReconciler::IsForgotten(const LeaseRecord& lease) const {
  return lease.by_user && lease.state != LeaseState::kFailed &&
         time_->Now() >= table_->LastUseOf(lease) + unclaimed_timeout_ &&
         queue_->IsWantedByOthers(lease);
}

Async<> LeaseReconciler::ReconcileIfChanged(std::string gpu) {
  if (const Result<> exists = inventory_->CheckNotGone(gpu); !exists) {
    FailAllOn(gpu, exists.error());
    holds_->SetBooking(gpu, {});
    observed_.erase(gpu);
    co_return exists;
  }
  Observed& observed = observed_[gpu];
  GK_CO_ASSIGN(const bool has_new_process, co_await Observe(gpu, observed));
  const bool has_work = observed.changed || observed.journal_version != journal_version_ ||
                        std::ranges::any_of(records_->LeasesOn(gpu), [](const LeaseRecord* lease) {
                          return LacksHold(*lease) || lease->must_fit_again;
                        });
  if (!has_new_process && Clock::now() < (has_work ? observed.earliest_next : observed.latest_next))
    co_return Result<>();
  co_return co_await Reconcile(gpu, observed);
}

Async<bool> LeaseReconciler::Observe(const std::string& gpu, Observed& observed) const {
  GK_CO_ASSIGN(const std::shared_ptr<Gpu> device, co_await inventory_->Find(gpu));
  GK_CO_ASSIGN(const nvml::Memory memory, co_await device->ReadMemory());
  observed.changed |= std::exchange(observed.memory, memory) != memory;
  if (!observed.changed) co_return false;
  const Result<nvml::Processes> processes = co_await device->ReadProcesses();
  if (!processes) co_return false;
  const std::set<int> before =
      std::exchange(observed.pids, *processes | std::views::keys | std::ranges::to<std::set>());
  co_return !std::ranges::includes(before, observed.pids);
}

void LeaseReconciler::FailAllOn(const std::string& gpu, const Error& why) {
  for (const LeaseRecord* lease : records_->LeasesOn(gpu)) {
    if (lease->state == LeaseState::kHeld || lease->state == LeaseState::kClaimed)
      table_->Fail(*lease, why);
  }
}

Async<> LeaseReconciler::Reconcile(const std::string& gpu, Observed& observed) {
  const Clock::time_point began = Clock::now();
  const uint64_t version = journal_version_;
  GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await admission_->ReadSnapshot(gpu));
  co_await holders_->FindOn(snapshot);
  const Clock::time_point now = Clock::now();
  observed.changed = false;
  observed.journal_version = version;
  observed.earliest_next = now + std::min<Clock::duration>(kPauseFactor * (now - began), kPeriod);
  observed.latest_next = now + kPeriodUnchanged;
  monitor_.Inspect(gpu, snapshot);
  if (std::ranges::any_of(snapshot.leases, &LeaseRecord::must_fit_again))
    GK_CO_TRY(co_await ReserveAgain(gpu));
  if (time_->Now() < next_hold_) co_return Result<>();
  for (const LeaseRecord& lease : snapshot.leases) {
    const LeaseRecord* current = table_->Current(lease);
    if (current != nullptr && NeedsUpkeep(*current) && !co_await KeepUp(*current))
      next_hold_ = time_->Now() + kHoldRetry;
    current = table_->Current(lease);
    if (current == nullptr || !LacksHold(*current)) continue;
    const Result<> held = co_await HoldAgain(lease);
    current = table_->Current(lease);
    if (held || current == nullptr || !LacksHold(*current)) continue;
    if (held.error().reason == Reason::kOutOfMemory) {
      HandleShortage(LeaseRecord(*current), held.error());
      continue;
    }
    table_->Change(lease, [&](LeaseRecord& changed) { changed.error = held.error(); });
    next_hold_ = time_->Now() + kHoldRetry;
    co_return held;
  }
  co_return Result<>();
}

void LeaseReconciler::HandleShortage(const LeaseRecord& lease, const Error& shortage) {
  if (!OutlastsShortage(lease)) {
    table_->Fail(lease, shortage);
  } else if (!lease.lacks_memory()) {
    table_->Change(lease, [&](LeaseRecord& changed) { changed.error = shortage; });
    table_->Announce(lease,
                     "stays booked, and its job waits for what it lacks. " + shortage.message,
                     LeaseNotice::Kind::kMemoryTaken);
  }
}

bool LeaseReconciler::NeedsUpkeep(const LeaseRecord& lease) const {
  const std::shared_ptr<const Hold> hold = holds_->Find(lease);
  if (lease.state != LeaseState::kClaimed || lease.must_fit_again || !hold || !hold->is_in_pieces())
    return false;
  const auto members = hold->ledger.LiveMembers();
  const auto live = members | std::views::values;
  if (std::ranges::any_of(live, &Ledger::Member::is_running)) return false;
  // What a suspended member's end means for the lease is decided first.
  if (live.empty() && std::ranges::any_of(lease.members, [&](const ProcessKey& member) {
        return records_->suspension(member) != nullptr;
      }))
    return false;
  const auto present =
      std::ranges::count_if(hold->ledger.members(),
                            [](const Ledger::Member& member) { return member.is_present.load(); });
  return present > std::ranges::distance(live) ||
         hold->ledger.HoldBytes() != hold->ledger.HoldTarget();
}

Async<> LeaseReconciler::KeepUp(LeaseRecord lease) {
  GK_CO_ASSIGN(const GpuLocks::Held lock,
               co_await admission_->locks().Lock(std::vector(1, lease.gpu), kNoDeadline));
  GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await admission_->ReadSnapshot(lease.gpu));
  const LeaseRecord* current = table_->Current(lease);
  if (current == nullptr || !NeedsUpkeep(*current)) co_return Result<>();
  GK_CO_TRY(co_await holds_->Take(*current, snapshot.memory.free_bytes));
  current = table_->Current(lease);
  if (current == nullptr) holds_->Release(lease);
  if (current != nullptr && NeedsUpkeep(*current))
    co_return Fail(Reason::kOutOfMemory, "The hold falls short.");
  co_return Result<>();
}

Async<> LeaseReconciler::HoldAgain(LeaseRecord lease) {
  GK_CO_ASSIGN(const GpuLocks::Held lock,
               co_await admission_->locks().Lock(std::vector(1, lease.gpu), kNoDeadline));
  GK_CO_ASSIGN(MemorySnapshot snapshot, co_await admission_->ReadSnapshot(lease.gpu));
  if (lease.has_holder() && !snapshot.traced) {
    co_return Fail(Reason::kBusy,
                   "The memory is reserved but not held: the daemon cannot tell whether its holder "
                   "is among the GPU's processes.");
  }
  // Holds are restored oldest first, so ignore newer leases.
  std::erase_if(snapshot.leases, LacksHold);
  if (const Shortage shortage = ToKeep(snapshot, lease); shortage.shortfall_bytes > 0) {
    if (shortage.shortfall_bytes <= snapshot.unsteady_bytes)
      co_return Fail(Reason::kBusy,
                     "The memory is reserved but not held: other holds are changing.");
    co_return FailWithShortage(
        shortage, std::format("Its memory was taken while the daemon was down. It needs {}",
                              FormatBytes(lease.size_bytes)));
  }
  co_return co_await table_->Hold(lease, snapshot.memory.free_bytes);
}

Async<> LeaseReconciler::ReserveAgain(std::string gpu) {
  GK_CO_ASSIGN(const GpuLocks::Held lock,
               co_await admission_->locks().Lock(std::vector(1, gpu), kNoDeadline));
  GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await admission_->ReadSnapshot(gpu));
  // The youngest gives way first. The next round sees to the others.
  const auto found = std::ranges::find_last_if(snapshot.leases, &LeaseRecord::must_fit_again);
  if (found.empty()) co_return Result<>();
  const LeaseRecord& lease = found.front();
  const Shortage shortage = ToKeep(snapshot, lease);
  // A later reading decides.
  if (shortage.shortfall_bytes > 0 && shortage.shortfall_bytes <= snapshot.unsteady_bytes)
    co_return Result<>();
  table_->Change(lease, [](LeaseRecord& changed) { changed.must_fit_again = false; });
  if (lease.state == LeaseState::kClaimed && shortage.shortfall_bytes > 0 &&
      snapshot.Use().at(lease.id) == 0) {
    // Its next process, as that of a restarted container, then waits as a sleeper would.
    if (const std::shared_ptr<const Hold> hold = holds_->Find(lease);
        (lease.holder_allows_suspend || lease.may_wait) && hold && hold->is_in_pieces()) {
      table_->Change(lease, [](LeaseRecord& changed) { changed.lent_bytes = changed.size_bytes; });
      co_return Result<>();
    }
    const std::string need =
        std::format("Its holder ended while suspended, and others have the room. It needs {}",
                    FormatBytes(lease.size_bytes));
    table_->Fail(lease, FailWithShortage(shortage, need).error());
  }
  co_return Result<>();
}

}  // namespace gpukeeper
