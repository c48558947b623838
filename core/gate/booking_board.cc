#include "core/gate/booking_board.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <format>

namespace gpukeeper {
namespace {

// Agents outlast daemons, so every release must keep this layout.
struct BoardRow {
  // Set once the UUID is, which then never changes.
  std::atomic<bool> is_used;
  std::array<char, 55> gpu;
  std::atomic<uint64_t> booked_bytes;
  std::atomic<uint64_t> unleased_bytes;
  std::atomic<std::chrono::steady_clock::time_point> read_time;
};
using BoardRows = std::array<BoardRow, 256>;

// F_SEAL_FUTURE_WRITE, from Linux 5.1. Before that, only the file's mode protects it.
constexpr int kSealFutureWrites = 0x10;

}  // namespace

Result<BookingBoard> BookingBoard::Create() {
  GK_ASSIGN(SharedFile file, SharedFile::Create("gpukeeper-bookings", sizeof(BoardRows)));
  // The kernel drops this lock however the daemon ends.
  const flock lock{.l_type = F_WRLCK};
  if (fcntl(file.descriptor(), F_OFD_SETLK, &lock) != 0 ||
      fchmod(file.descriptor(), S_IRUSR | S_IRGRP | S_IROTH) != 0)
    return FailWithErrno("make the board of bookings");
  fcntl(file.descriptor(), F_ADD_SEALS, kSealFutureWrites);
  return BookingBoard(std::move(file));
}

Result<BookingBoard> BookingBoard::Open(OwnedFile file) {
  GK_ASSIGN(SharedFile opened,
            SharedFile::Open(std::move(file), sizeof(BoardRows), /*is_writable=*/false));
  return BookingBoard(std::move(opened));
}

Result<OwnedFile> BookingBoard::Share() const {
  // A copy of the daemon's own descriptor would keep its lock alive.
  const int file =
      open(std::format("/proc/self/fd/{}", descriptor()).c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return FailWithErrno("share the board of bookings");
  return OwnFile(file);
}

void BookingBoard::Set(std::string_view gpu, const Booking& booking) {
  for (BoardRow& row : file_.As<BoardRows>()) {
    if (row.is_used && gpu != row.gpu.data()) continue;
    if (!row.is_used) gpu.copy(row.gpu.data(), row.gpu.size() - 1);
    row.booked_bytes = booking.booked_bytes;
    row.unleased_bytes = booking.unleased_bytes;
    row.read_time = booking.read_time;
    row.is_used = true;
    return;
  }
}

Booking BookingBoard::Read(std::string_view gpu) const {
  for (const BoardRow& row : file_.As<const BoardRows>()) {
    if (!row.is_used) break;
    if (gpu != row.gpu.data()) continue;
    // First, so that the figures are no older than the time says.
    const std::chrono::steady_clock::time_point read_time = row.read_time;
    const Booking booking{row.booked_bytes, row.unleased_bytes, read_time};
    return booking.is_empty() || HasDaemon() ? booking : Booking();
  }
  return {};
}

bool BookingBoard::HasDaemon() const {
  flock lock{.l_type = F_RDLCK};
  return fcntl(descriptor(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

}  // namespace gpukeeper
