#include "server/daemon/admission/ledger.h"

#include <algorithm>

namespace gpukeeper {

Result<Booking> Ledger::Book(Use use, uint64_t bytes, uint64_t free_bytes, Mark before_reading) {
  const uint64_t promised = use == Use::kBookedRange ? 0 : managed_bytes_;
  const uint64_t in_flight = pending_bytes_ + (settled_bytes_ - before_reading.settled_bytes);
  const uint64_t room = SaturatingSubtract(free_bytes, promised + in_flight + kManagedHeadroom);
  if (bytes > room) {
    return Fail(
        Reason::kOutOfMemory,
        "The GPU has room for {} bytes, not {}: of {} free, {} is kept for managed buffers, "
        "since oversubscribing them can hang it. Ask for less, or free some memory.",
        room, bytes, FormatBytes(free_bytes), FormatBytes(promised + kManagedHeadroom));
  }
  if (use != Use::kManagedBuffer) return BookUnchecked(bytes);
  managed_bytes_ += bytes;
  return Booking([this, bytes] { managed_bytes_ -= bytes; });
}

Booking Ledger::BookUnchecked(uint64_t bytes) {
  bytes = std::min(bytes, 16 * kTiB);  // More than any GPU, yet sums cannot overflow.
  pending_bytes_ += bytes;
  return Booking([this, bytes] {
    pending_bytes_ -= bytes;
    settled_bytes_ += bytes;
  });
}

}  // namespace gpukeeper
