#include <unistd.h>

#include <algorithm>
#include <utility>

#include "simulator/node/decision.h"
#include "simulator/node/node.h"

namespace gpukeeper::sim {
namespace {

// Returns their bytes.
uint64_t ErasePieces(NodeState& state, int hold, size_t first_slot, size_t end_slot) {
  uint64_t bytes = 0;
  for (uint32_t i = state.piece_count; i-- > 0;) {
    PieceState& piece = state.pieces.at(i);
    if (std::cmp_not_equal(piece.hold, hold) || piece.slot < first_slot || piece.slot >= end_slot)
      continue;
    bytes += piece.bytes;
    piece = state.pieces.at(--state.piece_count);
  }
  return bytes;
}

}  // namespace

int Node::OpenHold(int gpu) const {
  const Decision decision(file_);
  // Always the lowest free number, so that the first one never used ends a search.
  for (int number = 0; number < kMaxHolds; ++number) {
    if (IsLocked(file_, kFirstHoldByte + number)) continue;
    const int file = open((folder_ / kStateFile).c_str(), O_RDWR | O_CLOEXEC);
    if (file < 0) return -1;
    ErasePieces(*state_, number, 0, SIZE_MAX);
    HoldState& hold = state_->holds.at(number);
    hold.bytes = hold.slot_count = 0;
    hold.gpu = gpu;
    hold.has_been_used = true;
    SetLock(file, F_WRLCK, kFirstHoldByte + number);
    // Every copy of the descriptor shares this, and so knows its hold.
    lseek(file, kFirstHoldByte + number, SEEK_SET);
    return file;
  }
  return -1;
}

bool Node::Export(int hold, int gpu, size_t slot_count, size_t first_slot,
                  std::span<const uint64_t> bytes) {
  const auto number = static_cast<int>(lseek(hold, 0, SEEK_CUR) - kFirstHoldByte);
  if (number < 0 || number >= kMaxHolds) return false;
  const Decision decision(file_);
  HoldState& state = state_->holds.at(number);
  if (state.slot_count == 0) state.slot_count = slot_count;
  if (state.gpu != gpu || first_slot + bytes.size() > state.slot_count ||
      state_->piece_count + bytes.size() > kMaxPieces)
    return false;
  state.bytes -= ErasePieces(*state_, number, first_slot, first_slot + bytes.size());
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == 0) continue;
    state_->pieces.at(state_->piece_count++) = {static_cast<uint16_t>(number),
                                                static_cast<uint16_t>(first_slot + i), bytes[i]};
    state.bytes += bytes[i];
    Give(gpu, bytes[i]);
  }
  return true;
}

uint64_t Node::HeldBytes(int gpu) const {
  uint64_t held = 0;
  for (int number = 0; number < kMaxHolds && state_->holds[number].has_been_used; ++number) {
    const HoldState& hold = state_->holds[number];
    if (hold.gpu == gpu && hold.bytes > 0 && IsLocked(file_, kFirstHoldByte + number))
      held += hold.bytes;
  }
  return held;
}

}  // namespace gpukeeper::sim
