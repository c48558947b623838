#include "server/daemon/memory/wait_scheduler.h"

#include <algorithm>
#include <format>
#include <ranges>
#include <set>
#include <utility>

#include "absl/log/log.h"
#include "absl/log/vlog_is_on.h"
#include "common/units.h"
#include "server/daemon/jobs/ownership.h"

namespace gpukeeper {
namespace {

// Nothing announces that a job has become idle or has freed memory, so waits are decided again.
constexpr std::chrono::milliseconds kPeriodOfNewWaits{100};
constexpr std::chrono::milliseconds kPeriodOfOldWaits{500};
constexpr std::chrono::seconds kAgeOfOldWaits{5};
// For a job that has been refused memory to free what it has, or to end.
constexpr std::chrono::seconds kGraceTime{10};
// For a job to allocate what it has been granted.
constexpr std::chrono::seconds kGrantTime{1};

std::vector<ProcessKey> VictimsIn(const std::vector<PlannedStep>& plan) {
  std::vector<ProcessKey> victims;
  for (const PlannedStep& planned : plan) {
    if (planned.step.kind == RoomStep::Kind::kSuspend) victims.push_back(planned.step.process);
  }
  return victims;
}

// All that it takes of what is available, and beyond.
uint64_t SizeOfNeed(const Demand& demand, MemorySnapshot snapshot) {
  constexpr uint64_t kAll = uint64_t{1} << 60;
  snapshot.own_bytes = kAll;
  const uint64_t deficit = snapshot.ToAllocate({}, 0, false).shortfall_bytes;
  return SaturatingSubtract(demand.In(snapshot).shortfall_bytes, deficit);
}

}  // namespace

WaitScheduler::WaitScheduler(Loop& loop, Records& records, ProcReader& proc, Admission& admission,
                             Suspender& suspender, WaitTable& waits, LeaseLoans& loans,
                             JobSurveyor& surveyor, Preemptor& preemptor, OnLendingNotice on_notice)
    : records_(&records),
      proc_(&proc),
      admission_(&admission),
      suspender_(&suspender),
      waits_(&waits),
      loans_(&loans),
      surveyor_(&surveyor),
      preemptor_(&preemptor),
      on_notice_(std::move(on_notice)),
      rounds_(loop) {
  for (Listeners* changes : {&waits.listeners(), &loans.listeners()})
    listening_.push_back(changes->Add([this] { wakeup_.Notify(); }));
  listening_.push_back(records.journal_listeners().Add([this] {
    if (!waits_->empty()) wakeup_.Notify();
  }));
}

Async<> WaitScheduler::Run() {
  while (true) {
    std::set<std::string> gpus;
    Clock::duration period = kPeriodOfOldWaits;
    for (const auto& entry : waits_->List("")) {
      gpus.insert(entry->gpu);
      if (Clock::now() < entry->wait.since + kAgeOfOldWaits) period = kPeriodOfNewWaits;
    }
    for (const LeaseRecord& lease : records_->journal().leases | std::views::values) {
      if (lease.lent_bytes > 0) gpus.insert(lease.gpu);
    }
    for (const std::string& gpu : gpus)
      rounds_.JoinNext(gpu, [this, gpu] { return RunRound(gpu); });
    co_await wakeup_.Wait(gpus.empty() ? kNoDeadline : Clock::now() + period);
  }
}

Async<> WaitScheduler::RunRound(std::string gpu) {
  GK_CO_ASSIGN(const GpuLocks::Held lock,
               co_await preemptor_->locks().Lock(std::vector(1, gpu), kNoDeadline));
  GK_CO_TRY(suspender_->CheckNotStopping());
  loans_->EndLoansOfSuspended(gpu);
  if (waits_->List(gpu).empty()) co_return co_await loans_->TakeBackWhatFits(gpu);

  const Entries entries = co_await FindReady(gpu);
  const Result<MemorySnapshot> snapshot = co_await admission_->ReadSnapshot(gpu);
  if (!snapshot) {
    for (const auto& entry : entries) {
      if (!entry->wait.is_patient) WaitTable::Answer(*entry, wire::RoomState::Refused);
      waits_->KeepWaiting(*entry, snapshot.error().message);
    }
    co_return std::unexpected(snapshot.error());
  }
  const std::vector<WaitVerdict> verdicts = co_await Decide(gpu, *snapshot, entries);
  const auto entry_of = [&](const WaitVerdict& verdict) {
    return *std::ranges::find(entries, verdict.wait.id,
                              [](const auto& entry) { return entry->wait.id; });
  };
  for (const WaitVerdict& verdict : verdicts) Tell(*entry_of(verdict), verdict, *snapshot);
  const auto chosen = std::ranges::find(verdicts, WaitVerdict::Kind::kServe, &WaitVerdict::kind);
  if (chosen == verdicts.end()) co_return Result<>();

  const std::shared_ptr<WaitTable::Entry> entry = entry_of(*chosen);
  for (const WaitVerdict& earlier : std::ranges::subrange(verdicts.begin(), chosen)) {
    if (entry->wakes() && earlier.kind == WaitVerdict::Kind::kAwaitTurn)
      ++entry_of(earlier)->wait.times_passed;
  }
  const Result<> served = co_await Serve(entry, *chosen);
  if (!served) {
    VLOG(1) << "Process " << entry->wait.demand.process.pid << " got no room. "
            << served.error().message;
    const bool lacks_room = served.error().reason == Reason::kOutOfMemory;
    entry->next_try = Clock::now() + (lacks_room ? kPeriodOfNewWaits : std::chrono::seconds(5));
    if (!lacks_room) waits_->KeepWaiting(*entry, served.error().message);
  }
  // Tells the agents that the room is no longer kept.
  std::ignore = co_await admission_->ReadSnapshot(gpu);
  wakeup_.Notify();
  co_return served;
}

asio::awaitable<WaitScheduler::Entries> WaitScheduler::FindReady(std::string gpu) const {
  Entries ready;
  for (const auto& entry : waits_->List(gpu)) {
    if (Clock::now() < entry->next_try) continue;
    if (!entry->reason.empty()) {
      const Result<ProcessIdentity> process = co_await proc_->Resolve(entry->wait.demand.process);
      if (process && process->stopped)
        waits_->KeepWaiting(*entry, "It is stopped, so others go first.");
      entry->is_stopped = process && process->stopped;
      if (entry->is_stopped) continue;
    }
    ready.push_back(entry);
  }
  co_return ready;
}

asio::awaitable<std::vector<WaitVerdict>> WaitScheduler::Decide(std::string gpu,
                                                                const MemorySnapshot& snapshot,
                                                                const Entries& entries) {
  std::vector<RoomWait> waits;
  for (const auto& entry : entries) {
    Demand& demand = entry->wait.demand;
    demand.priority = PriorityOf(demand.process, records_->journal());
    demand.can_sleep = entry->is_suspendable && surveyor_->CanSleep(demand.process);
    entry->wait.former_bytes = surveyor_->FormerBytes(demand.process);
    if (waits_->IsOpen(*entry)) waits.push_back(entry->wait);
  }
  LendingFacts facts = co_await surveyor_->Survey(gpu, snapshot);
  while (true) {
    std::vector<WaitVerdict> verdicts = DecideWaits(snapshot, facts, waits, Clock::now());
    std::set<ProcessKey> victims;
    for (const WaitVerdict& verdict : verdicts) {
      if (verdict.kind == WaitVerdict::Kind::kAwaitTurn || verdict.plan.size() > 1)
        victims.insert_range(VictimsIn(verdict.plan));
    }
    if (co_await surveyor_->Verify(gpu, victims | std::ranges::to<std::vector>()))
      co_return verdicts;
    for (JobFacts& job : facts.jobs) {
      job.can_sleep = surveyor_->CanSleep(job.process);
      job.has_just_failed = surveyor_->HasJustFailed(job.process);
    }
  }
}

void WaitScheduler::Tell(WaitTable::Entry& entry, const WaitVerdict& verdict,
                         const MemorySnapshot& snapshot) {
  using enum WaitVerdict::Kind;
  const uint64_t shortfall = verdict.wait.demand.In(snapshot).shortfall_bytes;
  const uint64_t need = SizeOfNeed(entry.wait.demand, snapshot);
  entry.size_bytes = need > 0 ? need : std::max(shortfall, entry.size_bytes);
  switch (verdict.kind) {
    case kServe:
    case kBehind:
      if (!entry.reason.empty())
        entry.reason =
            verdict.kind == kServe ? "Room is being made." : "It waits for those ahead of it.";
      break;
    case kAwaitTurn:
      waits_->KeepWaiting(
          entry, std::format("Its turn comes in {}, or when others are idle.",
                             FormatDuration(std::max(std::chrono::ceil<std::chrono::seconds>(
                                                         verdict.until - Clock::now()),
                                                     std::chrono::seconds(1)))));
      break;
    case kGrace:
      entry.wait.grace_end = entry.wait.grace_end.value_or(Clock::now() + kGraceTime);
      [[fallthrough]];
    case kNoPlan:
      // The daemon has just started, and jobs that could give may not have connected yet.
      if (verdict.kind == kNoPlan && entry.wait.grace_end > Clock::now()) break;
      waits_->KeepWaiting(
          entry, std::format("It lacks {}, which no other job can be made to give.{}",
                             FormatBytes(shortfall), surveyor_->ExplainFailures(snapshot)));
      break;
    case kRefuse:
      if (waits_->ListQueued(entry.gpu).size() > (entry.reason.empty() ? 0 : 1))
        AnnounceFailure(entry,
                        "no job can be made to give, and those that wait cannot be suspended");
      WaitTable::Answer(entry, wire::RoomState::Refused);
      break;
    case kDeadlock:
      AnnounceFailure(entry,
                      "the jobs that could free memory wait too, and it is the last of them");
      WaitTable::Answer(entry, wire::RoomState::Cancelled);
      break;
  }
}

void WaitScheduler::AnnounceFailure(const WaitTable::Entry& entry, std::string_view why) const {
  const ProcessKey& process = entry.wait.demand.process;
  on_notice_({LendingNotice::Kind::kWaiting,
              entry.gpu,
              std::format("The allocation of process {} fails: {}.", process.pid, why),
              {.borrower = Loan::Party{process}, .size_bytes = entry.size_bytes}});
}

Async<> WaitScheduler::Serve(std::shared_ptr<WaitTable::Entry> entry, WaitVerdict verdict) {
  const Demand& demand = verdict.wait.demand;
  const Clock::time_point began = Clock::now();
  const Cleanup kept = admission_->KeepRoom(
      entry->gpu, {entry->size_bytes + (entry->wakes() ? demand.bytes : 0), demand.process});
  const CheckWanted check_wanted = [this, entry]() -> Result<> {
    if (waits_->IsOpen(*entry)) return {};
    return Fail(Reason::kOutOfMemory, "The process that needed the room no longer waits.");
  };
  bool has_suspended = false;
  const auto note = [&](const RoomStep& step) {
    surveyor_->NoteBorrowed(demand.process);
    has_suspended |= step.kind == RoomStep::Kind::kSuspend;
  };
  const Preemptor::Survey survey{verdict.sources};
  if (!verdict.plan.empty())
    GK_CO_TRY(co_await preemptor_->MakeRoom(entry->gpu, demand, survey, check_wanted, note));
  GK_CO_TRY(check_wanted());

  if (entry->wakes()) GK_CO_TRY(co_await Wake(entry->gpu, demand.process));
  std::vector<LeaseRecord> lenders;
  for (const LeaseRecord* lease : records_->LeasesOn(entry->gpu)) {
    if (demand.takes_back && lease->lent_bytes > 0 && lease->members.contains(demand.process))
      lenders.push_back(*lease);
  }
  for (const LeaseRecord& lease : lenders) std::ignore = co_await loans_->TakeBack(lease);
  // A job that only goes on growing does not begin its turn again at each step.
  surveyor_->NoteServed(demand.process, entry->wakes() || has_suspended, Clock::now() - began);
  WaitTable::Answer(*entry, wire::RoomState::Granted);
  if (!entry->wakes()) co_await entry->withdrawn.Wait(Clock::now() + kGrantTime);
  co_return Result<>();
}

Async<> WaitScheduler::Wake(std::string gpu, ProcessKey process) {
  const uint64_t bytes = records_->suspension(process)->size_bytes;
  const Clock::time_point began = Clock::now();
  // A restore waits if a program without the agent has taken its room. It then goes on by itself,
  // so that the GPU's other waits are not held up.
  const auto allowed = std::chrono::seconds(5 + bytes / kGiB);
  const Result<> resumed = co_await suspender_->Resume(process, began + allowed);
  if (!resumed && resumed.error().reason == Reason::kDeadlineExceeded) co_return Result<>();
  GK_CO_TRY(resumed);
  on_notice_(
      {LendingNotice::Kind::kReturned,
       gpu,
       std::format("Process {} has woken with its {}, because it called CUDA.", process.pid,
                   FormatBytes(bytes)),
       {.lender = Loan::Party{process}, .size_bytes = bytes, .duration = Clock::now() - began}});
  co_return Result<>();
}

}  // namespace gpukeeper
