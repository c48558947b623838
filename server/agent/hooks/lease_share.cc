#include "server/agent/hooks/lease_share.h"

#include <algorithm>

namespace gpukeeper::agent {
namespace {

// Small pieces make the next small allocation cheap.
constexpr uint64_t kKeptPieceBytes = 32 * kMiB;

}  // namespace

Cleanup LeaseShare::Lock() {
  std::optional<Cleanup> lock =
      is_locked_out_ ? ledger().TryLock() : ledger().TryLock(kLockTimeout);
  is_locked_out_ = !lock;
  return lock ? *std::move(lock) : Cleanup();
}

void LeaseShare::ForgetEndedMembers() const {
  if (!is_locked_out_) ledger().ForgetEndedMembers(member_);
}

bool LeaseShare::IsGuaranteed() const {
  return ledger().data().may_hold && !ledger().has_managed_memory();
}

uint64_t LeaseShare::SizeLeft() const {
  return SaturatingSubtract(PromisedLeft(), ledger().data().lent_bytes);
}

uint64_t LeaseShare::PromisedLeft() const {
  const Ledger::Data& data = ledger().data();
  return SaturatingSubtract(
      data.size_bytes,
      SaturatingAdd(ledger().UsedBytes() - member_->used_bytes, data.ungated_bytes));
}

uint64_t LeaseShare::LimitLeft() const {
  uint64_t left = ledger().data().limit_bytes;
  if (left == kNoLimit) return left;
  for (const Ledger::Member& other : ledger().members()) {
    if (&other != member_)
      left = SaturatingSubtract(left, std::max<uint64_t>(other.used_bytes, other.suspended_bytes));
  }
  return left;
}

uint64_t LeaseShare::CountOtherUsers() const {
  return std::ranges::count_if(ledger().members(), [this](const Ledger::Member& other) {
    return &other != member_ && (other.used_bytes > 0 || other.suspended_bytes > 0);
  });
}

uint64_t LeaseShare::LackingBytes() const {
  return files_.hold ? SaturatingSubtract(ledger().HoldTarget(), ledger().HoldBytes()) : 0;
}

void LeaseShare::Release(const KernelDevice& device, uint32_t first_handle, uint64_t extra_bytes) {
  uint64_t excess = SaturatingSubtract(ledger().HoldBytes(),
                                       SaturatingSubtract(ledger().HoldTarget(), extra_bytes));
  if (const auto first = std::ranges::find(kept_, first_handle, &Piece::handle);
      first != kept_.end())
    std::swap(*first, kept_.back());
  for (; excess > 0 && !kept_.empty(); kept_.pop_back()) {
    ledger().data().released_bytes += kept_.back().bytes;
    member_->kept_bytes -= kept_.back().bytes;
    device.Free(kept_.back().handle);
    excess = SaturatingSubtract(excess, kept_.back().bytes);
  }
  if (files_.hold && !is_locked_out_) ledger().Pop(device, files_.hold->descriptor, excess);
}

void LeaseShare::Refill(const KernelDevice& device) {
  const uint64_t lacking = LackingBytes();
  const uint64_t in_large =
      SaturatingSubtract(lacking, kKeptPieceBytes) / Ledger::kPieceBytes * Ledger::kPieceBytes;
  for (const auto& [bytes, piece_bytes] :
       {std::pair(in_large, Ledger::kPieceBytes), std::pair(lacking - in_large, kKeptPieceBytes)}) {
    for (const Piece& piece : device.Allocate(bytes, piece_bytes)) {
      kept_.push_back(piece);
      member_->kept_bytes += piece.bytes;
    }
  }
}

bool LeaseShare::Keep(const Piece& piece) {
  if (LackingBytes() < piece.bytes) return false;
  kept_.push_back(piece);
  member_->kept_bytes += piece.bytes;
  return true;
}

bool LeaseShare::Keeps(uint32_t handle) const {
  return std::ranges::contains(kept_, handle, &Piece::handle);
}

void LeaseShare::Flush(const KernelDevice& device) {
  if (kept_.empty() || is_locked_out_) return;
  ledger().Push(device, files_.hold->descriptor, kept_);
  CountKept();
}

void LeaseShare::FreeKept(const KernelDevice& device) {
  for (const Piece& piece : std::exchange(kept_, {})) device.Free(piece.handle);
  CountKept();
}

void LeaseShare::CountKept() {
  uint64_t bytes = 0;
  for (const Piece& piece : kept_) bytes += piece.bytes;
  member_->kept_bytes = bytes;
}

}  // namespace gpukeeper::agent
