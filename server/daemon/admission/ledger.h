#ifndef GPUKEEPER_SERVER_DAEMON_ADMISSION_LEDGER_H_
#define GPUKEEPER_SERVER_DAEMON_ADMISSION_LEDGER_H_

#include <cstdint>

#include "core/base/bytes.h"
#include "core/base/error.h"
#include "core/base/owned.h"
#include "core/nvml/readings.h"

namespace gpukeeper {

// Bytes that stay booked as long as this object lives. The ledger must outlive it.
using Booking = Cleanup;

// What the daemon has promised on one GPU. The driver grants managed memory without limit, and
// using more of it than is free can hang the GPU, so the daemon counts for itself.
class Ledger {
 public:
  // The driver takes device memory for managed pages in pieces of this size.
  static constexpr uint64_t kManagedHeadroom = 128 * kMiB;

  enum class Use {
    // A managed buffer, booked until it is freed.
    kManagedBuffer,
    // Device memory that the driver is about to allocate. The driver alone judges whether it
    // fits, unless managed or promised memory is at stake.
    kAllocation,
    // The same, but it must fit beforehand.
    kRoom,
    // Managed pages about to move here, of a buffer that is booked here or on another GPU.
    kOwnRange,
    kForeignRange,
  };

  // Take one before reading free memory. It accounts for allocations that end during the reading.
  struct Mark {
    uint64_t settled_bytes;
  };
  Mark mark() const { return {settled_bytes_}; }

  // With the headroom.
  uint64_t KeptForManaged() const { return has_managed() ? kManagedHeadroom + managed_bytes_ : 0; }
  // What nobody else may count on.
  uint64_t KeptBytes(Mark before_reading) const;

  // Fails with kOutOfMemory unless the bytes fit beside all that is booked, and beside `promised`,
  // which is for leases and resumptions.
  Result<Booking> Book(Use use, uint64_t bytes, const nvml::Memory& memory, Mark before_reading,
                       uint64_t promised = 0);

  // For memory that is about to be freed and allocated again.
  Booking BookUnchecked(uint64_t bytes);

 private:
  bool has_managed() const { return managed_bytes_ > 0 || moving_ranges_ > 0; }
  uint64_t InFlight(Mark mark) const {
    return pending_bytes_ + (settled_bytes_ - mark.settled_bytes);
  }

  uint64_t managed_bytes_ = 0;
  int moving_ranges_ = 0;
  uint64_t pending_bytes_ = 0;
  // The sum of all allocations that have ended. It may wrap.
  uint64_t settled_bytes_ = 0;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_ADMISSION_LEDGER_H_
