#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_DAEMON_RESERVATIONS_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_DAEMON_RESERVATIONS_H_

#include <cstdint>

#include "core/base/bytes.h"
#include "core/base/error.h"
#include "core/base/owned.h"
#include "core/gate/kernel_device.h"
#include "core/nvml/readings.h"

namespace gpukeeper {

// A pool grows and shrinks by whole steps.
inline constexpr uint64_t kPoolGrowthStep = 32 * kMiB;

inline uint64_t RoundUp(uint64_t bytes, uint64_t step) {
  return SaturatingAdd(bytes, step - 1) / step * step;
}

// Bytes that stay reserved as long as this object lives. Its DaemonReservations must outlive it.
using Reservation = Cleanup;

// What the daemon has promised on one GPU. The driver grants managed memory without limit, and
// using more of it than is free can hang the GPU, so the daemon counts for itself.
class DaemonReservations {
 public:
  // The driver takes device memory for managed pages in pieces of this size.
  static constexpr uint64_t kManagedHeadroom = 128 * kMiB;

  enum class Use {
    // A managed buffer, reserved until it is freed.
    kManagedBuffer,
    // Device memory that the driver is about to allocate. The driver alone judges whether it
    // fits, unless managed or promised memory is at stake.
    kAllocation,
    // The same, but it must fit beforehand.
    kRoom,
    // Managed pages about to move here, of a buffer that is reserved here or on another GPU.
    kOwnRange,
    kForeignRange,
  };

  // Take one before reading free memory. It accounts for allocations that end during the reading.
  struct Cursor {
    uint64_t settled_bytes;
  };
  Cursor cursor() const { return {settled_bytes_}; }

  // With the headroom.
  uint64_t KeptForManaged() const { return has_managed() ? kManagedHeadroom + managed_bytes_ : 0; }
  // What nobody else may count on.
  uint64_t KeptBytes(Cursor before_reading) const;

  // Fails with kOutOfMemory unless the bytes fit beside all that is reserved, and beside
  // `reserved`, which is for leases and resumptions.
  Result<Reservation> Reserve(Use use, uint64_t bytes, const nvml::Memory& memory,
                              Cursor before_reading, uint64_t reserved = 0);

  // For memory that is about to be freed and allocated again.
  Reservation ReserveUnchecked(uint64_t bytes);

 private:
  bool has_managed() const { return managed_bytes_ > 0 || moving_ranges_ > 0; }
  uint64_t InFlight(Cursor cursor) const {
    return pending_bytes_ + (settled_bytes_ - cursor.settled_bytes);
  }

  uint64_t managed_bytes_ = 0;
  int moving_ranges_ = 0;
  uint64_t pending_bytes_ = 0;
  // The sum of all allocations that have ended. It may wrap.
  uint64_t settled_bytes_ = 0;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_DAEMON_RESERVATIONS_H_
