#include "server/daemon/admission/ledger.h"

namespace gpukeeper {

uint64_t Ledger::KeptBytes(Mark before_reading) const {
  return KeptForManaged() + InFlight(before_reading);
}

Result<Booking> Ledger::Book(Use use, uint64_t bytes, const nvml::Memory& memory,
                             Mark before_reading, uint64_t promised) {
  if (use == Use::kAllocation) {
    // The driver will refuse more than the GPU has, so that must not hold up other calls.
    if (bytes == 0 || bytes > memory.total_bytes) return Booking();
    if (!has_managed() && promised == 0) return BookUnchecked(bytes);
  }
  const uint64_t headroom = use != Use::kAllocation || has_managed() ? kManagedHeadroom : 0;
  const uint64_t kept = headroom + (use == Use::kOwnRange ? 0 : managed_bytes_);
  const uint64_t in_flight = InFlight(before_reading);
  const uint64_t room =
      SaturatingSubtract(memory.free_bytes, SaturatingAdd(promised, kept + in_flight));
  if (bytes > room) {
    return Fail(
        Reason::kOutOfMemory,
        "The GPU has room for {} ({} bytes), not {}. Of {} free, {} is booked by leases, {} is "
        "kept for managed buffers, since oversubscribing them can hang it, and {} for calls under "
        "way. Ask for less, or free some memory.",
        FormatBytes(room), room, FormatBytes(bytes), FormatBytes(memory.free_bytes),
        FormatBytes(promised), FormatBytes(kept), FormatBytes(in_flight));
  }
  if (use == Use::kAllocation || use == Use::kRoom) return BookUnchecked(bytes);
  if (use == Use::kManagedBuffer) {
    managed_bytes_ += bytes;
    return Booking([this, bytes] { managed_bytes_ -= bytes; });
  }
  ++moving_ranges_;
  return Booking([this, pending = BookUnchecked(bytes)] { --moving_ranges_; });
}

Booking Ledger::BookUnchecked(uint64_t bytes) {
  pending_bytes_ += bytes;
  return Booking([this, bytes] {
    pending_bytes_ -= bytes;
    settled_bytes_ += bytes;
  });
}

}  // namespace gpukeeper
