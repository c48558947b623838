#include "server/agent/hooks/gpu_account.h"

#include <algorithm>
#include <chrono>

namespace gpukeeper::agent {
namespace {

// A context takes about 9 MiB that no request shows, and the driver never gives out its last few.
// On a full GPU that comes out of the hold, so a lease keeps this much back for each process.
constexpr uint64_t kUncountedBytes = 32 * kMiB;

}  // namespace

class GpuAccount::Change {
 public:
  explicit Change(GpuAccount& account) : account_(&account) {
    for (LeaseShare& lease : account.leases_) {
      locks_.push_back(lease.Lock());
      ++lease.ledger().data().changes;
    }
  }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;

  ~Change() {
    uint64_t bytes = account_->used_bytes_ + account_->spare_.bytes();
    for (const LeaseShare& lease : account_->leases_) bytes += lease.member().kept_bytes;
    for (const LeaseShare& lease : account_->leases_) lease.member().process_bytes = bytes;
  }

 private:
  GpuAccount* account_;
  std::vector<Cleanup> locks_;
};

uint64_t GpuAccount::Sum(uint64_t (LeaseShare::*figure)() const) const {
  uint64_t sum = 0;
  for (const LeaseShare& lease : leases_) sum = SaturatingAdd(sum, (lease.*figure)());
  return sum;
}

uint64_t GpuAccount::HoldBytes() const {
  uint64_t sum = 0;
  for (const LeaseShare& lease : leases_) sum = SaturatingAdd(sum, lease.ledger().HoldBytes());
  return sum;
}

uint64_t GpuAccount::DriverBytes() const {
  uint64_t others = 0;
  for (const LeaseShare& lease : leases_) others = std::max(others, lease.CountOtherUsers());
  return (others + 1) * kUncountedBytes;
}

uint64_t GpuAccount::Limit() const {
  const uint64_t left = leases_.empty() ? kNoLimit : Sum(&LeaseShare::LimitLeft);
  return left == kNoLimit ? left : SaturatingSubtract(left, DriverBytes());
}

void GpuAccount::Charge(uint64_t bytes) {
  uint64_t beyond = SaturatingSubtract(bytes, Sum(&LeaseShare::SizeLeft));
  for (const LeaseShare& lease : leases_) {
    const uint64_t within = std::min(bytes, lease.SizeLeft());
    const uint64_t above = &lease == &leases_.back()
                               ? beyond
                               : std::min(beyond, SaturatingSubtract(lease.LimitLeft(), within));
    lease.member().used_bytes = within + above;
    // The memory for a restore is held for just such a process.
    lease.member().is_suspended = is_suspended_ && !lease.files().is_for_restore;
    bytes -= within;
    beyond -= above;
  }
}

bool GpuAccount::NeedsSpare(uint64_t bytes) const {
  // Less than that is no context.
  constexpr uint64_t kLeastUse = 64 * kMiB;
  return may_give_ && !released_spare_ &&
         bytes > std::max(kLeastUse, Sum(&LeaseShare::PromisedLeft));
}

void GpuAccount::ForgetEndedMembers() const {
  for (const LeaseShare& lease : leases_) lease.ForgetEndedMembers();
}

// Asking first spares the hold a release in vain.
GpuAccount::Outcome GpuAccount::CheckRoom(const Allocation& allocation, uint64_t beyond_leases) {
  const Booking booking =
      allocation.is_exempt || beyond_leases == 0 ? Booking() : allocation.booking;
  const uint64_t unheld =
      std::max(beyond_leases, SaturatingSubtract(allocation.piece.bytes, HoldBytes()));
  const uint64_t excess = SaturatingSubtract(used_bytes_, Sum(&LeaseShare::SizeLeft));
  const bool is_confirmed = allowance_.Allows(booking, excess, beyond_leases);
  if (IsSetAside() ||
      (is_confirmed && booking.booked_bytes == 0 && (unheld == 0 || leases_.empty())))
    return Outcome::kDone;
  const uint64_t free_bytes = allocation.device.ReadFreeBytes().value_or(kNoLimit);
  if (unheld > free_bytes) return Outcome::kRefused;
  if (SaturatingAdd(beyond_leases, booking.booked_bytes) > free_bytes) return Outcome::kBooked;
  return is_confirmed ? Outcome::kDone : Outcome::kUnconfirmed;
}

bool GpuAccount::IsSetAside() const {
  return std::ranges::any_of(
      leases_, [](const LeaseShare& lease) { return lease.ledger().data().is_set_aside.load(); });
}

// Kept pieces are all under the device in use.
void GpuAccount::Use(const KernelDevice& wanted) {
  if (*device() == wanted) return;
  for (LeaseShare& lease : leases_) {
    lease.Flush(*device());
    lease.FreeKept(*device());
  }
  std::iter_swap(std::ranges::find(devices_, wanted), devices_.end() - 1);
}

std::optional<uint64_t> GpuAccount::ReleaseAndSend(const Allocation& allocation,
                                                   uint64_t beyond_leases) {
  const auto [handle, bytes] = allocation.piece;
  const uint64_t held_before = HoldBytes();
  Charge(SaturatingAdd(used_bytes_, bytes));
  for (LeaseShare& lease : leases_) {
    lease.Release(*device(), handle);
    if (lease.Keeps(handle)) lease.Flush(*device());
    if (lease.Keeps(handle)) lease.FreeKept(*device());
  }
  // A hold that was short of its target has released less than the allocation takes.
  ReleaseMore(SaturatingSubtract(bytes - beyond_leases, held_before - HoldBytes()));
  const std::optional<uint64_t> given = allocation.send();
  // The driver never gives out the last few MiB that it shows as free.
  return !given && beyond_leases == 0 && ReleaseMore(kUncountedBytes) ? allocation.send() : given;
}

GpuAccount::Outcome GpuAccount::Allocate(const Allocation& allocation) {
  const Change change(*this);
  const auto [handle, bytes] = allocation.piece;
  const uint64_t total = SaturatingAdd(used_bytes_, bytes);
  if (total > std::min(Sum(&LeaseShare::SizeLeft), Limit())) ForgetEndedMembers();
  if (!allocation.is_exempt && total > Limit() && !IsSetAside()) {
    ++leases_.back().ledger().data().refusals;
    return Outcome::kOverLimit;
  }
  Use(allocation.device);
  const uint64_t size_left = Sum(&LeaseShare::SizeLeft);
  const bool is_promised = total + DriverBytes() <= Sum(&LeaseShare::PromisedLeft);
  if (is_promised && total + DriverBytes() > size_left && allocation.can_ask) return Outcome::kLent;
  const uint64_t beyond_leases = std::min(bytes, SaturatingSubtract(total, size_left));
  may_give_ = allocation.may_give;
  const uint64_t lacking_spare = NeedsSpare(total) ? SpareMemory::kBytes - spare_.bytes() : 0;
  const Outcome room = CheckRoom(allocation, SaturatingAdd(beyond_leases, lacking_spare));
  if (room == Outcome::kBooked || room == Outcome::kUnconfirmed) return room;
  if (room == Outcome::kDone && lacking_spare > 0) spare_.Fill(*device());
  const std::optional<uint64_t> given =
      room == Outcome::kDone ? ReleaseAndSend(allocation, beyond_leases) : std::nullopt;
  if (given > 0U) objects_[{allocation.device.client, handle}] = {allocation.device.device, *given};
  used_bytes_ += given.value_or(0);
  if (used_bytes_ >= former_bytes_) former_bytes_ = 0;
  allowance_.NoteExcess(SaturatingSubtract(used_bytes_, size_left),
                        std::chrono::steady_clock::now());
  Charge(used_bytes_);
  for (LeaseShare& lease : leases_) lease.Refill(*device());
  if (given) return Outcome::kDone;
  if (!is_promised || IsSetAside()) return Outcome::kRefused;
  return std::ranges::all_of(leases_, &LeaseShare::IsGuaranteed) ? Outcome::kShouldWait
                                                                 : Outcome::kMayWait;
}

wire::AskForRoomT GpuAccount::NeedFor(uint64_t bytes) const {
  const uint64_t total = SaturatingAdd(used_bytes_, bytes);
  if (SaturatingAdd(total, DriverBytes()) <= Sum(&LeaseShare::PromisedLeft) && !IsSetAside())
    return {.is_leased = true,
            .is_guaranteed = std::ranges::all_of(leases_, &LeaseShare::IsGuaranteed)};
  const uint64_t spare = NeedsSpare(total) ? SpareMemory::kBytes - spare_.bytes() : 0;
  const uint64_t promised = Sum(&LeaseShare::PromisedLeft);
  return {.bytes = SaturatingAdd(spare, std::min(bytes, SaturatingSubtract(total, promised))),
          .is_leased = promised > Sum(&LeaseShare::SizeLeft),
          .has_lent = total <= former_bytes_};
}

bool GpuAccount::LacksRoomToStart() const {
  constexpr uint64_t kWholeContextBytes = 512 * kMiB;
  return used_bytes_ < kWholeContextBytes && HoldBytes() < kUncountedBytes && device() != nullptr &&
         device()->ReadFreeBytes().value_or(kUncountedBytes) < kUncountedBytes;
}

bool GpuAccount::Free(uint32_t client, uint32_t handle) {
  const auto freed = objects_.extract({client, handle});
  if (freed.empty()) return false;
  const Change change(*this);
  used_bytes_ -= freed.mapped().bytes;
  if (!NeedsSpare(used_bytes_)) spare_.Release();
  Charge(used_bytes_);
  if (leases_.empty() || device() != Find(client, freed.mapped().device)) return false;
  const Piece piece{handle, freed.mapped().bytes};
  if (std::ranges::any_of(leases_, [&](LeaseShare& lease) { return lease.Keep(piece); }))
    return has_freed_ = true;
  if (Sum(&LeaseShare::LackingBytes) == 0) return false;
  // Only a part of it was within a lease.
  device()->Free(handle);
  for (LeaseShare& lease : leases_) lease.Refill(*device());
  return true;
}

const KernelDevice* GpuAccount::Find(uint32_t client, uint32_t handle) const {
  const auto found = std::ranges::find_if(devices_, [&](const KernelDevice& each) {
    return each.client == client && (each.device == handle || each.subdevice == handle);
  });
  return found == devices_.end() ? nullptr : &*found;
}

void GpuAccount::Close(uint32_t client, uint32_t handle, bool is_checkpoint) {
  const auto ends = [&](uint32_t its_client, uint32_t its_device) {
    return its_client == client && (handle == client || handle == its_device);
  };
  const auto device_ends = [&](const KernelDevice& each) { return ends(each.client, each.device); };
  if (std::ranges::none_of(devices_, device_ends)) return;
  const Change change(*this);
  std::erase_if(objects_, [&](const auto& entry) {
    if (!ends(entry.first.first, entry.second.device)) return false;
    used_bytes_ -= entry.second.bytes;
    return true;
  });
  is_suspended_ |= is_checkpoint;
  if (device_ends(spare_.device())) spare_.Release();
  Charge(used_bytes_);
  for (LeaseShare& lease : leases_) {
    lease.Release(*device());
    lease.Flush(*device());
    lease.FreeKept(*device());
  }
  std::erase_if(devices_, device_ends);
}

GpuAccount::Figures GpuAccount::Show(Figures real, uint64_t booked_bytes) {
  if (IsSetAside()) return real;
  uint64_t limits = leases_.empty() ? kNoLimit : 0;
  for (const LeaseShare& lease : leases_)
    limits = SaturatingAdd(limits, lease.ledger().data().limit_bytes);
  for (const LeaseShare& lease : leases_) {
    if (const auto lock = lease.ledger().TryLock())
      lease.ledger().ForgetEndedMembers(&lease.member());
  }
  const uint64_t promised =
      SaturatingSubtract(Sum(&LeaseShare::PromisedLeft), used_bytes_ + DriverBytes());
  const uint64_t reachable = promised + SaturatingSubtract(real.free_bytes, booked_bytes);
  return {std::min(real.total_bytes, limits),
          std::min({reachable, SaturatingSubtract(Limit(), used_bytes_),
                    std::max(promised, real.free_bytes + HoldBytes())})};
}

void GpuAccount::FlushFreed() {
  if (!std::exchange(has_freed_, false) || device() == nullptr) return;
  const Change change(*this);
  for (LeaseShare& lease : leases_) {
    lease.Flush(*device());
    lease.FreeKept(*device());
  }
}

bool GpuAccount::Keeps(uint32_t handle) const {
  return std::ranges::any_of(leases_, [&](const LeaseShare& lease) { return lease.Keeps(handle); });
}

bool GpuAccount::LacksHeadroom() const {
  return !leases_.empty() && device() != nullptr &&
         device()->ReadFreeBytes().value_or(0) < kUncountedBytes;
}

bool GpuAccount::IsOwedHeadroom() const {
  return used_bytes_ + kUncountedBytes <= Sum(&LeaseShare::SizeLeft) &&
         std::ranges::all_of(leases_, &LeaseShare::IsGuaranteed) && LacksHeadroom();
}

void GpuAccount::MakeHeadroom() {
  if (!LacksHeadroom()) return;
  const Change change(*this);
  ReleaseMore(kUncountedBytes);
}

bool GpuAccount::ReleaseMore(uint64_t bytes) {
  const uint64_t before = HoldBytes();
  for (LeaseShare& lease : leases_) {
    const uint64_t more = SaturatingSubtract(bytes, before - HoldBytes());
    if (more > 0) lease.Release(*device(), 0, lease.LackingBytes() + more);
  }
  return HoldBytes() < before;
}

void GpuAccount::Refill() {
  if (device() == nullptr) return;
  const Change change(*this);
  for (LeaseShare& lease : leases_) lease.Refill(*device());
}

void GpuAccount::Settle() {
  std::vector<Cleanup> locks;
  bool has_work = false;
  for (LeaseShare& lease : leases_) locks.push_back(lease.Lock());
  ForgetEndedMembers();
  Charge(used_bytes_);
  for (const LeaseShare& lease : leases_) {
    has_work |= lease.member().kept_bytes > 0 || lease.LackingBytes() >= kDevicePageBytes ||
                lease.ledger().HoldBytes() > lease.ledger().HoldTarget();
  }
  locks.clear();
  // Only then, so that the daemon can tell when the ledgers are at rest.
  if (!has_work || device() == nullptr) return;
  const Change change(*this);
  for (LeaseShare& lease : leases_) lease.Release(*device());
  for (LeaseShare& lease : leases_) {
    lease.Refill(*device());
    lease.Flush(*device());
  }
}

void GpuAccount::Drop(std::list<LeaseShare>& leases) const {
  for (LeaseShare& lease : leases) {
    if (device() == nullptr) break;
    const Cleanup lock = lease.Lock();
    // Another process that has the hold's descriptor may be stopped.
    lease.Release(*device());
    lease.FreeKept(*device());
  }
  leases.clear();
}

void GpuAccount::SetLeases(
    std::vector<std::pair<std::string, std::optional<LeaseShare::Files>>> leases) {
  std::list<LeaseShare> before = std::exchange(leases_, {});
  for (auto& [key, files] : leases) {
    if (!files) {
      const auto known =
          std::ranges::find(before, key, [](const LeaseShare& lease) { return lease.files().key; });
      if (known != before.end()) leases_.splice(leases_.end(), before, known);
      continue;
    }
    Ledger::Member* member = nullptr;
    {
      const std::optional<Cleanup> lock = files->ledger.TryLock(LeaseShare::kLockTimeout);
      member = files->ledger.Join();
    }
    if (member != nullptr) leases_.emplace_back(*std::move(files), *member);
  }
  Drop(before);
  const Change change(*this);
  Charge(used_bytes_);
}

void GpuAccount::ReleaseSpare() {
  released_spare_ = released_spare_.value_or(spare_.bytes());
  spare_.Release();
}

void GpuAccount::RestoreSpare() {
  const uint64_t bytes = std::exchange(released_spare_, std::nullopt).value_or(0);
  if (device() != nullptr && NeedsSpare(used_bytes_)) spare_.Fill(*device(), bytes);
}

void GpuAccount::BeginSuspension() {
  for (const LeaseShare& lease : leases_)
    lease.member().suspended_bytes = lease.member().used_bytes.load();
}

void GpuAccount::EndRestore(bool is_running) {
  std::list<LeaseShare> ended;
  if (!leases_.empty() && leases_.front().files().is_for_restore) {
    leases_.front().ledger().data().may_hold = false;
    ended.splice(ended.end(), leases_, leases_.begin());
  }
  Drop(ended);
  is_suspended_ &= !is_running;
  const Change change(*this);
  Charge(used_bytes_);
  if (!is_running) return;
  RestoreSpare();
  for (const LeaseShare& lease : leases_) lease.member().suspended_bytes = 0;
}

}  // namespace gpukeeper::agent
