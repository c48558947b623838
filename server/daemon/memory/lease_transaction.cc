#include "server/daemon/memory/lease_transaction.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <tuple>
#include <vector>

#include "server/daemon/memory/holders.h"
#include "server/daemon/runtime/shared_future.h"

namespace gpukeeper {
namespace {

bool IsRestoring(const Records& records, const std::string& gpu) {
  return std::ranges::any_of(records.journal().suspensions, [&](const auto& entry) {
    return entry.second.gpu == gpu && entry.second.state == SuspensionRecord::State::kResuming;
  });
}

// Otherwise the new limit would refuse a running job's next allocation.
Result<> CheckHolderFits(const LeaseRecord& lease, const MemorySnapshot& snapshot) {
  uint64_t used_bytes = 0;
  for (const ProcessKey& member : lease.gated) {
    const GpuProcess* gpu_process = snapshot.Find(member);
    const auto is_another = [&](const LeaseRecord& other) {
      return other.id != lease.id && other.members.contains(member);
    };
    // Beside another lease, this one only adds to the limit.
    if (gpu_process != nullptr && std::ranges::none_of(snapshot.leases, is_another))
      used_bytes += gpu_process->bytes;
  }
  if (used_bytes <= lease.limit_bytes) return {};
  return Fail(Reason::kInUse,
              "The holder already uses {}, above the limit of {}. Raise the size or the limit.",
              FormatBytes(used_bytes), FormatBytes(lease.limit_bytes));
}

Result<> CheckStillWanted(const LeaseTable& table, const LeaseRecord& lease) {
  const LeaseRecord* current = table.Current(lease);
  if (current != nullptr && current->state == LeaseRecord::State::kPending) return {};
  return Fail(Reason::kLeaseFailed, "Lease {} was deleted before it could be granted.", lease.id);
}

bool LacksRoom(const Result<>& placed) {
  return !placed && placed.error().reason == Reason::kOutOfMemory;
}

}  // namespace

std::unexpected<Error> FailWithNotSaved(const Error& cause) {
  return Fail(cause.reason, "No lease is granted while the state cannot be written. {}",
              cause.message);
}

Async<std::vector<LeaseRecord>> LeaseTransaction::Run(LeaseRequest request, GrantTerms terms,
                                                      WallTime now, Deadline deadline) {
  request_ = std::move(request);
  terms_ = std::move(terms);
  deadline_ = deadline;
  for (const auto& [id, token] : std::views::zip(request_.ids, terms_.tokens)) {
    leases_.push_back(request_.Draft(id, token, now));
    leases_.back().members = holders_->FindByToken(token);
    leases_.back().may_wait =
        request_.may_wait || records_->journal().queue.contains(request_.ids[0]);
  }
  GK_CO_TRY(co_await Place());
  if (terms_.check) GK_CO_TRY(terms_.check());
  if (request_.dry_run) co_return leases_;
  if (Clock::now() >= deadline_) co_return FailWithDeadline();
  const Result<> fulfilled = co_await Fulfil();
  if (fulfilled) co_return co_await Commit();
  std::vector<SharedFuture<>> releases;
  releases.reserve(leases_.size() + 1);
  for (const LeaseRecord& lease : leases_)
    releases.push_back(table_->Fail(lease, fulfilled.error()));
  // Save the refusal too, so that a restart cannot bring the lease back.
  releases.push_back(records_->Saved());
  for (const SharedFuture<>& released : releases)
    std::ignore = co_await released.Wait(Clock::now() + Gpu::kTimeout);
  co_return std::unexpected(fulfilled.error());
}

Async<> LeaseTransaction::Place() {
  GK_CO_ASSIGN(const std::vector<std::string> gpus,
               co_await chooser_->FindCandidates(request_, deadline_));
  // A restore keeps its GPU's lock for seconds, which another GPU may spare the caller.
  std::vector<std::string> ready = gpus;
  std::erase_if(ready, [&](const std::string& gpu) { return IsRestoring(*records_, gpu); });
  if (ready.size() < gpus.size() && ready.size() >= leases_.size()) {
    const Result<> placed = co_await PlaceAmong(ready);
    if (placed) co_return placed;
  }
  const Result<> placed = co_await PlaceAmong(gpus);
  if (!LacksRoom(placed) || !terms_.may_make_room || !preemptor_->MayMakeRoom(request_))
    co_return placed;
  GK_CO_TRY(co_await FindSources(gpus));
  co_return co_await PlaceAmong(gpus);
}

Async<MemorySnapshot> LeaseTransaction::ReadSteadily(std::string gpu) const {
  constexpr int kMaxTries = 4;
  for (int reading = 1;; ++reading) {
    GK_CO_ASSIGN(MemorySnapshot snapshot, co_await admission_->ReadSnapshot(gpu));
    const LeaseRecord* reserved = table_->Current(leases_[0]);
    const uint64_t shortfall =
        snapshot.ToGrant(reserved != nullptr ? *reserved : leases_[0]).shortfall_bytes;
    if (shortfall == 0 || shortfall > std::min(snapshot.unsteady_bytes, 2 * Ledger::kPieceBytes) ||
        reading == kMaxTries)
      co_return snapshot;
    co_await Sleep(std::chrono::milliseconds(10));
  }
}

Async<> LeaseTransaction::PlaceAmong(std::vector<std::string> gpus) {
  GK_CO_ASSIGN(admission_locks_, co_await admission_->locks().Lock(gpus, deadline_));
  const auto read = [this](const std::string& gpu) { return ReadSteadily(gpu); };
  std::vector<Result<MemorySnapshot>> snapshots;
  if (gpus.size() == 1) {
    snapshots.push_back(co_await read(gpus[0]));
  } else {
    snapshots = co_await Gather<MemorySnapshot>(*loop_, gpus, read);
  }
  fresh_snapshot_.reset();
  if (gpus.size() == 1 && snapshots[0]) fresh_snapshot_ = *snapshots[0];
  std::vector<CandidateGpu> candidates;
  candidates.reserve(gpus.size());
  for (size_t i = 0; i < gpus.size(); ++i)
    candidates.push_back({gpus[i], snapshots[i], surveys_[gpus[i]], terms_.ahead_bytes[gpus[i]]});
  const Result<> assigned = chooser_->AssignDevices(candidates, leases_, request_.spread);
  const auto is_needless = [&](const auto& lock) {
    return !assigned || !std::ranges::contains(leases_, lock.first, &LeaseRecord::gpu);
  };
  std::erase_if(admission_locks_, is_needless);
  std::erase_if(preemption_locks_, is_needless);
  co_return assigned;
}

Async<> LeaseTransaction::FindSources(std::vector<std::string> gpus) {
  has_surveyed_ = true;
  std::erase_if(gpus, [this](const std::string& gpu) { return terms_.ahead_bytes[gpu] > 0; });
  // A request that nobody can lend to is refused at once, even while room is made for another.
  if (!preemptor_->MayDisturb(request_)) {
    co_await Survey(gpus);
    std::erase_if(gpus, [this](const std::string& gpu) { return surveys_[gpu].sources.empty(); });
  }
  GK_CO_ASSIGN(preemption_locks_, co_await preemptor_->locks().Lock(gpus, deadline_));
  co_await Survey(gpus);
  co_return Result<>();
}

asio::awaitable<void> LeaseTransaction::Survey(std::vector<std::string> gpus) {
  const auto find = [this](const std::string& gpu) {
    return preemptor_->FindSources(gpu, request_);
  };
  const auto surveys = co_await Gather<Preemptor::Survey>(*loop_, gpus, find);
  for (size_t i = 0; i < gpus.size(); ++i)
    surveys_[gpus[i]] = surveys[i].value_or(Preemptor::Survey());
}

Async<> LeaseTransaction::Fulfil() {
  const bool needs_room = std::ranges::any_of(
      leases_, [](const LeaseRecord& lease) { return !lease.room_steps.empty(); });
  has_reserved_ = true;
  has_made_room_ = needs_room;
  for (LeaseRecord& lease : leases_) {
    lease.tentative = !needs_room;
    lease.room_steps.clear();
    table_->Add(lease);
  }
  if (needs_room) GK_CO_TRY(co_await MakeRoom());
  const auto hold = [this](const LeaseRecord& lease) { return Hold(lease); };
  const std::vector<Result<>> holds = co_await Gather<void>(*loop_, leases_, hold);
  for (const Result<>& held : holds) GK_CO_TRY(held);
  for (const LeaseRecord& lease : leases_) {
    GK_CO_TRY(CheckStillWanted(*table_, lease));
    GK_CO_TRY(chooser_->CheckSchedulable(lease.gpu));
  }
  co_return Result<>();
}

// The reservation keeps what is freed from other callers, so admission can go on meanwhile.
Async<> LeaseTransaction::MakeRoom() {
  fresh_snapshot_.reset();
  const auto gpus = admission_locks_ | std::views::keys | std::ranges::to<std::vector>();
  admission_locks_.clear();
  const Result<> saved = co_await records_->Saved().Wait(kNoDeadline);
  if (!saved) co_return FailWithNotSaved(saved.error());
  Result<> all_made;
  const auto make = [this, &all_made](LeaseRecord lease) -> Async<> {
    const CheckWanted check_wanted = [table = table_, lease] {
      return CheckStillWanted(*table, lease);
    };
    const auto note = [&](const RoomStep& step) {
      table_->Change(lease, [&](LeaseRecord& changed) { changed.room_steps.push_back(step); });
    };
    const Demand demand{.lease = lease};
    const Result<> made =
        co_await preemptor_->MakeRoom(lease.gpu, demand, surveys_[lease.gpu], check_wanted, note);
    if (made || !all_made) co_return made;
    all_made = made;
    // At once, so that the other GPUs suspend nobody in vain.
    for (const LeaseRecord& each : leases_) table_->Fail(each, made.error());
    co_return made;
  };
  co_await Gather<void>(*loop_, leases_, make);
  GK_CO_TRY(all_made);
  GK_CO_ASSIGN(admission_locks_, co_await admission_->locks().Lock(gpus, kNoDeadline));
  co_return Result<>();
}

Async<> LeaseTransaction::Hold(LeaseRecord lease) {
  MemorySnapshot snapshot = fresh_snapshot_.value_or(MemorySnapshot());
  // Only a holder that was named, or has shown the token, can be there already.
  if (!fresh_snapshot_ || lease.has_holder()) {
    GK_CO_ASSIGN(snapshot, co_await ReadSteadily(lease.gpu));
    co_await holders_->FindOn(snapshot);
  }
  GK_CO_TRY(CheckStillWanted(*table_, lease));
  GK_CO_TRY(CheckHolderFits(*table_->Current(lease), snapshot));
  const std::string need = std::format("Others have just taken memory. The lease needs {}",
                                       FormatBytes(lease.size_bytes));
  const Shortage shortage = snapshot.ToGrant(*table_->Current(lease));
  if (shortage.shortfall_bytes > 0) co_return FailWithShortage(shortage, need);
  const Result<> held = co_await table_->Hold(lease, snapshot.memory.free_bytes);
  if (!LacksRoom(held)) co_return held;
  GK_CO_ASSIGN(const MemorySnapshot now, co_await admission_->ReadSnapshot(lease.gpu));
  const Shortage refused = now.ToGrant(lease);
  co_return refused.shortfall_bytes > 0 ? FailWithShortage(refused, need) : held;
}

Async<std::vector<LeaseRecord>> LeaseTransaction::Commit() {
  records_->EraseQueued(request_.ids[0]);
  for (LeaseRecord& lease : leases_) {
    table_->Renew(lease);
    table_->Change(lease, [](LeaseRecord& changed) {
      changed.tentative = false;
      changed.state = changed.GrantedState();
    });
    lease = *table_->Current(lease);
  }
  admission_locks_.clear();
  preemption_locks_.clear();
  const Result<> saved = co_await records_->Saved().Wait(kNoDeadline);
  for (const LeaseRecord& lease : leases_) {
    // A holder that runs already takes the hold itself.
    if (saved && !lease.gated.empty()) std::ignore = co_await holds_->Sync(lease).Wait(kNoDeadline);
  }
  if (saved) co_return leases_;
  for (const LeaseRecord& lease : leases_) table_->End(lease, "could not be saved, and has ended");
  co_return FailWithNotSaved(saved.error());
}

}  // namespace gpukeeper
