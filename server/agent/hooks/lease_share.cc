#include "server/agent/hooks/lease_share.h"

#include <algorithm>

namespace gpukeeper::agent {
namespace {

// Small pieces make the next small allocation cheap.
constexpr uint64_t kKeptPieceBytes = 32 * kMiB;

}  // namespace

uint64_t LeaseShare::SizeLeft() const {
  return SaturatingSubtract(ledger().data().size_bytes, ledger().UsedBytes() - member_->used_bytes);
}

uint64_t LeaseShare::LimitLeft() const {
  const uint64_t limit = ledger().data().limit_bytes;
  if (limit == kNoLimit) return limit;
  return SaturatingSubtract(limit, ledger().UsedBytes() - member_->used_bytes);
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
  if (files_.hold) ledger().Pop(device, files_.hold->descriptor, excess);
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
  if (kept_.empty()) return;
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
