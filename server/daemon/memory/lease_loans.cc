#include "server/daemon/memory/lease_loans.h"

#include <algorithm>
#include <format>

#include "common/units.h"
#include "server/daemon/memory/enforcement.h"

namespace gpukeeper {

bool LeaseLoans::IsEnforced(const LeaseRecord& lease) const {
  const std::shared_ptr<const Hold> hold = holds_->Find(lease);
  return hold && hold->is_in_pieces() && hold->ledger.data().may_hold && !lease.must_fit_again &&
         lease.state != LeaseRecord::State::kPending && ReadEnforcement(lease, *holds_).gap.empty();
}

bool LeaseLoans::IsVacant(const LeaseRecord& lease) const {
  // A job that would sleep when idle need not keep memory between two of its processes.
  constexpr Clock::duration kBetweenProcesses = std::chrono::seconds(2);
  const bool is_between =
      lease.holder_allows_suspend && lease.state == LeaseRecord::State::kClaimed;
  const Clock::duration timeout =
      is_between ? std::min(kBetweenProcesses, unclaimed_timeout_) : unclaimed_timeout_;
  // One that is not even renewed is left to the reconciler, which ends a user's.
  return (lease.by_user || lease.holder_allows_suspend) && lease.members.empty() &&
         time_->Now() >= table_->VacantSince(lease) + timeout &&
         (!lease.by_user || time_->Now() < table_->LastUseOf(lease) + unclaimed_timeout_) &&
         IsEnforced(lease) && holds_->Find(lease)->ledger.LiveMembers().empty();
}

Async<> LeaseLoans::SetLent(LeaseRecord lease, uint64_t bytes) {
  table_->Change(lease, [&](LeaseRecord& changed) { changed.lent_bytes = bytes; });
  if (!lease.members.empty()) co_return co_await holds_->Sync(lease).Wait(kNoDeadline);
  GK_CO_ASSIGN(const GpuLocks::Held lock,
               co_await admission_->locks().Lock(std::vector(1, lease.gpu), kNoDeadline));
  GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await admission_->ReadSnapshot(lease.gpu));
  GK_CO_ASSIGN(lease, table_->FindSame(lease));
  if (lease.state == LeaseRecord::State::kHeld)
    co_return co_await table_->Hold(lease, snapshot.memory.free_bytes);
  if (lease.members.empty() && holds_->Find(lease))
    GK_CO_TRY(co_await holds_->Take(lease, snapshot.memory.free_bytes));
  if (table_->Current(lease) == nullptr) holds_->Release(lease);
  co_return Result<>();
}

Async<> LeaseLoans::Lend(std::string lease_id, uint64_t bytes) {
  GK_CO_ASSIGN(const LeaseRecord lease, table_->Find(lease_id));
  Result<> lent = co_await SetLent(lease, lease.lent_bytes + bytes);
  const std::shared_ptr<const Hold> hold = holds_->Find(lease);
  if (lent && hold && hold->ledger.HoldBytes() > hold->ledger.HoldTarget() + kPoolGrowthStep)
    lent = Fail(Reason::kAgentUnresponsive, "Its agent has not let the memory go.");
  if (!lent) std::ignore = co_await SetLent(lease, lease.lent_bytes);
  listeners_.Notify();
  co_return lent;
}

Async<> LeaseLoans::TakeBack(LeaseRecord lease) {
  const Clock::time_point began = Clock::now();
  const Result<> held = co_await SetLent(lease, 0);
  on_notice_({LendingNotice::Kind::kReturned,
              lease.gpu,
              std::format("Lease {} has the {} back that it had lent.", lease.id,
                          FormatBytes(lease.lent_bytes)),
              {.lender = Loan::Party{.lease_id = lease.id},
               .size_bytes = lease.lent_bytes,
               .duration = Clock::now() - began}});
  co_return held;
}

Async<> LeaseLoans::TakeBackWhatFits(std::string gpu) {
  GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await admission_->ReadSnapshot(gpu));
  // The next call sees to the others.
  for (const LeaseRecord& lease : snapshot.leases) {
    if (lease.lent_bytes > 0 && lease.lent_bytes <= snapshot.Available())
      co_return co_await TakeBack(lease);
  }
  co_return Result<>();
}

void LeaseLoans::EndLoansOfSuspended(const std::string& gpu) {
  for (const LeaseRecord* lease : records_->LeasesOn(gpu)) {
    if (lease->lent_bytes > 0 && IsHolderSuspended(*lease, *records_))
      table_->Change(*lease, [](LeaseRecord& changed) { changed.lent_bytes = 0; });
  }
}

}  // namespace gpukeeper
