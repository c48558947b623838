#include "server/daemon/admission/admission.h"

#include "core/executor/resources.h"
#include "server/daemon/admission/host_memory.h"

namespace gpukeeper {
namespace {

// A GPU without memory figures has no managed buffers either, and nothing to book against.
Result<Booking> UnlessUnmeasured(Result<Booking> booking) {
  if (!booking && booking.error().reason == Reason::kUnsupported) return Booking();
  return booking;
}

}  // namespace

Async<> Admission::CheckShared(std::string gpu) const {
  GK_CO_ASSIGN(const std::shared_ptr<Gpu> found, co_await inventory_->Find(gpu));
  GK_CO_TRY(found->CheckWhole());
  const Result<nvml::ComputeMode> mode = co_await found->ReadComputeMode();
  if (!mode && mode.error().reason != Reason::kUnsupported) co_return std::unexpected(mode.error());
  if (mode == nvml::ComputeMode::kExclusiveProcess) {
    co_return Fail(
        Reason::kWrongComputeMode,
        "GPU {} is in exclusive-process mode, where a hosted context would lock workloads "
        "out. Use a GPU in the default compute mode.",
        found->label());
  }
  if (mode == nvml::ComputeMode::kProhibited) {
    co_return Fail(Reason::kWrongComputeMode,
                   "GPU {} is in the prohibited compute mode. Use a GPU in the default one.",
                   found->label());
  }
  co_return Result<>();
}

Async<Booking> Admission::BookAllocation(std::string gpu, uint64_t bytes) {
  co_return UnlessUnmeasured(co_await Book(gpu, Ledger::Use::kAllocation, bytes));
}

Async<Booking> Admission::BookRoom(std::string gpu, uint64_t bytes) {
  co_return UnlessUnmeasured(co_await Book(gpu, Ledger::Use::kRoom, bytes));
}

Async<Booking> Admission::BookManagedBuffer(std::string gpu, uint64_t bytes) {
  return Book(std::move(gpu), Ledger::Use::kManagedBuffer, bytes);
}

Async<Booking> Admission::BookPrefetch(std::string home, std::string destination, uint64_t bytes) {
  if (destination == home) co_return co_await Book(home, Ledger::Use::kOwnRange, bytes);
  if (destination != kHostLocation) GK_CO_TRY(co_await CheckShared(destination));
  co_return co_await BookMove(std::move(destination), bytes);
}

Async<Booking> Admission::BookMove(std::string destination, uint64_t bytes) {
  if (destination != kHostLocation)
    co_return co_await Book(destination, Ledger::Use::kForeignRange, bytes);
  GK_CO_TRY(CheckHostHasRoom(SaturatingAdd(moving_to_host_bytes_, bytes)));
  moving_to_host_bytes_ += bytes;
  co_return Booking([this, bytes] { moving_to_host_bytes_ -= bytes; });
}

Async<Room> Admission::Measure(std::string gpu) {
  GK_CO_ASSIGN(const std::shared_ptr<Gpu> found, co_await inventory_->Find(gpu));
  const Ledger& ledger = ledgers_[gpu];
  const Ledger::Mark mark = ledger.mark();
  GK_CO_ASSIGN(Room room, co_await surveyor_.Measure(found, Surveyor::Tenants::kAlways));
  room.own_bytes = ledger.KeptBytes(mark);
  co_return room;
}

Async<Admission::Availability> Admission::ReadAvailable(std::shared_ptr<Gpu> gpu) {
  SharedReading<Availability>& reading = readings_[gpu->id()];
  return reading.Take([this, gpu = std::move(gpu)] { return ReadAvailableAlone(gpu); });
}

bool Admission::IsAllAvailable(const std::string& gpu) const {
  return !HasPromises(gpu) && LessManaged(gpu, 1) == 1;
}

Async<Admission::Availability> Admission::ReadAvailableAlone(std::shared_ptr<Gpu> gpu) const {
  GK_CO_ASSIGN(const Room room, co_await surveyor_.Measure(gpu, Surveyor::Tenants::kIfNeeded));
  co_return std::pair(room.memory, LessManaged(gpu->id(), room.Available()));
}

uint64_t Admission::LessManaged(const std::string& gpu, uint64_t free_bytes) const {
  const auto ledger = ledgers_.find(gpu);
  return SaturatingSubtract(free_bytes,
                            ledger == ledgers_.end() ? 0 : ledger->second.KeptForManaged());
}

Async<Booking> Admission::Book(std::string gpu, Ledger::Use use, uint64_t bytes) {
  GK_CO_ASSIGN(const std::shared_ptr<Gpu> found, co_await inventory_->Find(gpu));
  Ledger& ledger = ledgers_[gpu];
  const Ledger::Mark mark = ledger.mark();
  GK_CO_ASSIGN(const Room room, co_await surveyor_.Measure(found, Surveyor::Tenants::kIfNeeded));
  Result<Booking> booking = ledger.Book(use, bytes, room.memory, mark, room.Promised());
  listeners_.Notify();
  co_return booking;
}

}  // namespace gpukeeper
