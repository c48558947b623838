#ifndef GPUKEEPER_SERVER_DAEMON_ADMISSION_LEDGER_H_
#define GPUKEEPER_SERVER_DAEMON_ADMISSION_LEDGER_H_

#include <cstdint>

#include "core/base/bytes.h"
#include "core/base/error.h"
#include "core/base/owned.h"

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
    // Memory that is about to leave free memory, booked until it has.
    kAllocation,
    // The same, for a range of a managed buffer that is booked here already.
    kBookedRange,
  };

  // Take one before reading free memory. It accounts for allocations that end during the reading.
  struct Mark {
    uint64_t settled_bytes;
  };
  Mark mark() const { return {settled_bytes_}; }

  uint64_t managed_bytes() const { return managed_bytes_; }

  // Fails with kOutOfMemory unless the bytes fit beside all that is booked.
  Result<Booking> Book(Use use, uint64_t bytes, uint64_t free_bytes, Mark before_reading);

  // For an allocation that the driver may judge alone, since no managed buffer is at stake.
  Booking BookUnchecked(uint64_t bytes);

 private:
  uint64_t managed_bytes_ = 0;
  uint64_t pending_bytes_ = 0;
  // The sum of all allocations that have ended. It may wrap.
  uint64_t settled_bytes_ = 0;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_ADMISSION_LEDGER_H_
