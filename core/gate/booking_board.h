#ifndef GPUKEEPER_CORE_GATE_BOOKING_BOARD_H_
#define GPUKEEPER_CORE_GATE_BOOKING_BOARD_H_

#include <chrono>
#include <cstdint>
#include <string_view>
#include <utility>

#include "core/gate/shared_file.h"

namespace gpukeeper {

// What a GPU has for allocations outside any lease.
struct Booking {
  // Free memory that is promised, but not held.
  uint64_t booked_bytes = 0;
  // At least what nobody had leased or used at the daemon's last reading. More than that is free
  // while a hold changes hands. The largest number is for a GPU where none does.
  uint64_t unleased_bytes = UINT64_MAX;
  // When that reading began.
  std::chrono::steady_clock::time_point read_time;

  bool is_empty() const { return booked_bytes == 0 && unleased_bytes == UINT64_MAX; }
};

// Tells every agent each GPU's booking. Only the daemon can write it.
class BookingBoard {
 public:
  static Result<BookingBoard> Create();
  static Result<BookingBoard> Open(OwnedFile file);

  // A descriptor for an agent.
  Result<OwnedFile> Share() const;
  void Set(std::string_view gpu, const Booking& booking);

  // Empty once the daemon has ended, since nobody would change it again.
  Booking Read(std::string_view gpu) const;
  bool HasDaemon() const;

  int descriptor() const { return file_.descriptor(); }

 private:
  explicit BookingBoard(SharedFile file) : file_(std::move(file)) {}

  SharedFile file_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_GATE_BOOKING_BOARD_H_
