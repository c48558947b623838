#include "server/daemon/memory/lease_table.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "server/daemon/jobs/suspension_table.h"

namespace gpukeeper {
namespace {

using LeaseState = LeaseRecord::State;

// A failed lease stays listed at least this long, so that its owner can read the cause.
constexpr std::chrono::seconds kFailuresStay{60};

std::string Describe(const LeaseRecord& lease) {
  if (lease.state == LeaseState::kPending) return "is waiting for room.";
  if (lease.state == LeaseState::kHeld) return "is held.";
  if (lease.state == LeaseState::kClaimed) return "is claimed.";
  return "has failed. " + lease.error.value_or(Error()).message;
}

}  // namespace

bool IsHolderSuspended(const LeaseRecord& lease, const Records& records) {
  return lease.state == LeaseState::kClaimed && !lease.members.empty() &&
         std::ranges::all_of(lease.members, [&](const ProcessKey& member) {
           const SuspensionRecord* suspension = records.suspension(member);
           return suspension != nullptr &&
                  suspension->state == SuspensionRecord::State::kSuspended &&
                  suspension->gpu == lease.gpu && suspension->start_time >= lease.create_time;
         });
}

LeaseTable::LeaseTable(const TimeSource& time, Records& records, const Inventory& inventory,
                       Holds& holds, SuspensionTable& suspensions,
                       std::function<void(const LeaseNotice&)> on_notice)
    : time_(&time),
      records_(&records),
      inventory_(&inventory),
      holds_(&holds),
      suspensions_(&suspensions),
      on_notice_(std::move(on_notice)) {
  for (const LeaseRecord* lease : records.LeasesOn("")) {
    Renew(*lease);
    vacancies_[lease->token] = time.Now();
    if (lease->state == LeaseState::kPending) {
      Fail(*lease, {Reason::kLeaseFailed, "The daemon restarted while it made room. Ask again."});
    } else if (lease->state == LeaseState::kHeld) {
      Change(*lease, [](LeaseRecord& changed) {
        changed.error = {Reason::kBusy,
                         "The daemon has restarted, and does not hold the memory yet."};
      });
    }
  }
}

Result<> LeaseTable::LeaveNotesBeside(const std::filesystem::path& agent_socket) {
  GK_TRY(notes_.OpenBeside(agent_socket));
  for (const LeaseRecord* lease : records_->LeasesOn("")) WriteNote(*lease);
  return {};
}

void LeaseTable::WriteNote(const LeaseRecord& lease) {
  const std::string prefix = LimitNote::PrefixOf(lease.token);
  if (lease.state == LeaseState::kHeld || lease.state == LeaseState::kClaimed) {
    notes_.Put({prefix, lease.gpu, lease.limit_bytes, lease.holder.pod_uid});
  } else {
    notes_.Erase(prefix);
  }
}

const LeaseRecord* LeaseTable::Current(const LeaseRecord& lease) const {
  const LeaseRecord* current = records_->lease(lease.id);
  return current != nullptr && current->token == lease.token ? current : nullptr;
}

Result<LeaseRecord> LeaseTable::Find(const std::string& id) const {
  const LeaseRecord* lease = records_->lease(id);
  if (lease != nullptr && !lease->tentative) return *lease;
  for (const LeaseRecord* part : records_->LeasesOn("")) {
    if (part->batch_id != id) continue;
    return gpukeeper::Fail(Reason::kNotFound, "{} is a batch. Name each of its leases, such as {}.",
                           Quoted(id), part->id);
  }
  return gpukeeper::Fail(Reason::kNotFound, "There is no lease {}. It may have expired.",
                         Quoted(id));
}

Result<LeaseRecord> LeaseTable::FindSame(const LeaseRecord& lease) const {
  if (Current(lease) != nullptr) return Find(lease.id);
  return gpukeeper::Fail(Reason::kNotFound, "Lease {} has just ended.", lease.id);
}

Clock::time_point LeaseTable::ExpiryOf(const LeaseRecord& lease) const {
  const auto renewal = renewals_.find(lease.token);
  const bool runs = renewal != renewals_.end() && lease.state != LeaseState::kPending;
  return (runs ? renewal->second : time_->Now()) +
         (lease.state == LeaseState::kFailed ? std::max<Clock::duration>(lease.ttl, kFailuresStay)
                                             : lease.ttl);
}

Clock::time_point LeaseTable::LastUseOf(const LeaseRecord& lease) const {
  const auto found = last_uses_.find(lease.token);
  return found == last_uses_.end() ? time_->Now() : found->second;
}

Clock::time_point LeaseTable::VacantSince(const LeaseRecord& lease) const {
  const auto found = vacancies_.find(lease.token);
  return found == vacancies_.end() ? time_->Now() : found->second;
}

void LeaseTable::Add(const LeaseRecord& lease) {
  records_->Put(lease);
  if (!lease.tentative) Announce(lease, Describe(lease));
  wakeup_.Notify();
}

void LeaseTable::Change(const LeaseRecord& lease, const std::function<void(LeaseRecord&)>& change) {
  const LeaseRecord* before = Current(lease);
  if (before == nullptr) return;
  LeaseRecord after = *before;
  change(after);
  if (after == *before) return;
  const bool has_new_state = after.state != before->state;
  if (has_new_state || after.members != before->members) vacancies_[lease.token] = time_->Now();
  records_->Put(after);
  holds_->Publish(after);
  WriteNote(after);
  if (has_new_state) Announce(after, Describe(after));
  wakeup_.Notify();
}

void LeaseTable::Renew(const LeaseRecord& lease) {
  if (Current(lease) != nullptr) renewals_[lease.token] = last_uses_[lease.token] = time_->Now();
}

void LeaseTable::AddMember(const LeaseRecord& lease, const ProcessKey& process, bool has_gate) {
  const LeaseRecord* current = Current(lease);
  if (current == nullptr || current->state == LeaseState::kFailed ||
      current->gated.contains(process) ||
      (!has_gate && current->members.contains(process) && current->ungated.contains(process)))
    return;
  Change(lease, [&](LeaseRecord& changed) {
    if (changed.members.size() < kMaxMembers) changed.members.insert(process);
    if (!changed.members.contains(process)) return;
    (has_gate ? changed.gated : changed.ungated).insert(process);
    if (!has_gate) return;
    changed.has_had_gate = true;
    changed.ungated.erase(process);
    changed.ungated.erase(ProcessKey{0});
  });
}

bool LeaseTable::KeepsHold(const LeaseRecord& lease) const {
  const LeaseRecord* current = Current(lease);
  if (current == nullptr || current->state == LeaseState::kFailed) return false;
  if (current->state <= LeaseState::kHeld && current->members.empty()) return true;
  const auto hold = holds_->Find(lease);
  if (!hold || (hold->file && !hold->is_in_pieces())) return false;
  // With a process of each kind, the ledger still serves for the limit.
  return current->ungated.empty() || !hold->ledger.LiveMembers().empty();
}

Async<> LeaseTable::Hold(LeaseRecord lease, uint64_t free_bytes) {
  const auto wants_hold = [&] {
    const LeaseRecord* current = Current(lease);
    return current != nullptr && current->state <= LeaseState::kHeld && current->members.empty();
  };
  if (!wants_hold()) co_return Result<>();
  const SharedFuture<> settled = taking_[lease.token];
  const Result<uint64_t> bytes = co_await holds_->Take(lease, free_bytes);
  taking_.erase(lease.token);
  if (!KeepsHold(lease)) {
    const Result<> released = co_await Release(lease).Wait(Clock::now() + Gpu::kTimeout);
    settled.Resolve(released);
    co_return released;
  }
  settled.Resolve({});
  GK_CO_TRY(bytes);
  if (!wants_hold()) co_return Result<>();
  Change(lease, [&](LeaseRecord& changed) {
    changed.held_bytes = *bytes;
    changed.error.reset();
  });
  co_return Result<>();
}

SharedFuture<> LeaseTable::Release(const LeaseRecord& lease) {
  const auto taking = taking_.find(lease.token);
  if (taking != taking_.end()) return taking->second;
  return holds_->Release(Current(lease) != nullptr ? *Current(lease) : lease);
}

SharedFuture<> LeaseTable::Claim(const LeaseRecord& lease) {
  const uint64_t held_bytes =
      Current(lease) != nullptr ? Current(lease)->held_bytes.value_or(0) : 0;
  Change(lease, [](LeaseRecord& changed) {
    if (changed.state == LeaseState::kFailed) return;
    if (changed.state == LeaseState::kHeld) changed.state = LeaseState::kClaimed;
    changed.held_bytes.reset();
    changed.error.reset();
  });
  const auto hold = holds_->Find(lease);
  if (!hold || taking_.contains(lease.token) || !KeepsHold(lease)) {
    holds_->AddBooked(lease.gpu, held_bytes);
    return Release(lease);
  }
  if (!hold->ledger.data().may_hold && hold->ledger.HoldBytes() > 0)
    return holds_->Sync(*Current(lease));
  const SharedFuture<> kept;
  kept.Resolve({});
  return kept;
}

SharedFuture<> LeaseTable::Fail(const LeaseRecord& lease, const Error& error) {
  const LeaseRecord* current = Current(lease);
  if (current == nullptr || current->tentative) return End(lease, "");
  Renew(lease);
  suspensions_->MakeDue(lease.id);
  Change(lease, [&](LeaseRecord& changed) {
    changed.state = LeaseState::kFailed;
    changed.lent_bytes = 0;
    changed.held_bytes.reset();
    changed.error = error;
  });
  return Release(lease);
}

SharedFuture<> LeaseTable::End(const LeaseRecord& lease, std::string_view how) {
  AnnounceRefusals(lease);
  const SharedFuture<> released = Release(lease);
  const LeaseRecord* current = Current(lease);
  if (current == nullptr) return released;
  LeaseRecord ended = *current;
  ended.state = LeaseState::kEnded;
  ended.error.reset();
  WriteNote(ended);
  renewals_.erase(ended.token);
  last_uses_.erase(ended.token);
  vacancies_.erase(ended.token);
  records_->EraseLease(ended.id);
  suspensions_->MakeDue(ended.id);
  wakeup_.Notify();
  if (!ended.tentative) Announce(ended, std::format("{}.", how));
  return released;
}

bool LeaseTable::AnnounceRefusals(const LeaseRecord& lease) {
  const LeaseRecord* current = Current(lease);
  const auto hold = holds_->Find(lease);
  const uint64_t refusals = hold ? hold->ledger.data().refusals.load() : 0;
  if (current == nullptr || refusals <= current->told_refusals) return false;
  Announce(*current,
           std::format("has reached its limit. Allocations refused so far: {}.", refusals),
           LeaseNotice::Kind::kLimitReached);
  Change(lease, [&](LeaseRecord& changed) { changed.told_refusals = refusals; });
  return true;
}

void LeaseTable::Announce(LeaseRecord lease, std::string_view what, LeaseNotice::Kind kind) const {
  lease.token.clear();
  on_notice_({lease, inventory_->ParentOf(lease.gpu),
              std::format("Lease {} of {} {}", lease.id, FormatBytes(lease.size_bytes), what),
              kind});
}

}  // namespace gpukeeper
