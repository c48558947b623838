#ifndef GPUKEEPER_CORE_GATE_BOOKING_BOARD_H_
#define GPUKEEPER_CORE_GATE_BOOKING_BOARD_H_

#include <cstdint>
#include <string_view>
#include <utility>

#include "core/gate/shared_file.h"

namespace gpukeeper {

// Tells every agent how much of each GPU's free memory is booked: promised, but not held. Only the
// daemon can write it.
class BookingBoard {
 public:
  static Result<BookingBoard> Create();
  static Result<BookingBoard> Open(OwnedFile file);

  // A descriptor for an agent.
  Result<OwnedFile> Share() const;
  void Set(std::string_view gpu, uint64_t bytes);

  // 0 once the daemon has ended, since nobody would lower the figure again.
  uint64_t BookedBytes(std::string_view gpu) const;
  bool HasDaemon() const;

  int descriptor() const { return file_.descriptor(); }

 private:
  explicit BookingBoard(SharedFile file) : file_(std::move(file)) {}

  SharedFile file_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_GATE_BOOKING_BOARD_H_
