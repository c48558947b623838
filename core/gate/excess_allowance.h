#ifndef GPUKEEPER_CORE_GATE_EXCESS_ALLOWANCE_H_
#define GPUKEEPER_CORE_GATE_EXCESS_ALLOWANCE_H_

#include <chrono>
#include <cstdint>

#include "core/gate/booking_board.h"

namespace gpukeeper {

// A process's excess is what it uses on a GPU beyond its leases. Free memory may be a hold that is
// changing hands, so the excess may grow only into what the daemon has seen to be unleased.
class ExcessAllowance {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // Whether the booking leaves room for an excess of `excess` to grow by `bytes`.
  bool Allows(const Booking& booking, uint64_t excess, uint64_t bytes);
  // Call it after each allocation.
  void NoteExcess(uint64_t excess, TimePoint now);

 private:
  // Of the newest booking that has been seen.
  TimePoint booking_time_;
  uint64_t allowed_ = UINT64_MAX;
  // The highest excess since that booking was first seen.
  uint64_t peak_ = 0;
  TimePoint peak_time_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_GATE_EXCESS_ALLOWANCE_H_
