#include "core/gate/excess_allowance.h"

#include <algorithm>
#include <utility>

#include "core/base/bytes.h"

namespace gpukeeper {

bool ExcessAllowance::Allows(const Booking& booking, uint64_t excess, uint64_t bytes) {
  if (booking.read_time > booking_time_) {
    booking_time_ = booking.read_time;
    const uint64_t earlier = allowed_ == UINT64_MAX ? booking.unleased_bytes : allowed_;
    // The daemon may have counted as much as the peak as taken.
    allowed_ = SaturatingAdd(booking.unleased_bytes, std::exchange(peak_, excess));
    // But a reading that began before the peak may show that growth as still unleased.
    if (booking.read_time <= peak_time_) allowed_ = std::min(allowed_, earlier);
  }
  return booking.unleased_bytes == UINT64_MAX || SaturatingAdd(excess, bytes) <= allowed_;
}

void ExcessAllowance::NoteExcess(uint64_t excess, TimePoint now) {
  if (excess <= peak_) return;
  peak_ = excess;
  peak_time_ = now;
}

}  // namespace gpukeeper
