#ifndef GPUKEEPER_SERVER_DAEMON_ADMISSION_ADMISSION_H_
#define GPUKEEPER_SERVER_DAEMON_ADMISSION_ADMISSION_H_

#include <map>
#include <string>

#include "core/base/bytes.h"
#include "server/daemon/admission/ledger.h"
#include "server/daemon/admission/surveyor.h"
#include "server/daemon/async/shared_reading.h"
#include "server/daemon/async/turns.h"
#include "server/daemon/devices/inventory.h"

namespace gpukeeper {

// Decides whether the daemon may take something on a GPU, from live readings. GPUs go by UUID.
class Admission {
 public:
  // Above the 527 MiB that one takes on an H200.
  static constexpr uint64_t kContextBytes = 640 * kMiB;

  Admission(const Inventory& inventory, Records& records, Host& host)
      : inventory_(&inventory),
        surveyor_(records, host),
        hear_journal_(records.journal_listeners().Add([this] { listeners_.Notify(); })) {}

  // Told at once when something is promised, or a lease or a suspension changes.
  Listeners& listeners() { return listeners_; }

  // Fails with kWrongComputeMode where a context of ours would lock a workload out.
  Async<> CheckShared(std::string gpu) const;

  // Keep each booking until the driver has answered, or for a managed buffer until it is freed.
  Async<Booking> BookAllocation(std::string gpu, uint64_t bytes);
  // Refuses bytes that do not fit, where BookAllocation leaves that to the driver.
  Async<Booking> BookRoom(std::string gpu, uint64_t bytes);
  Async<Booking> BookManagedBuffer(std::string gpu, uint64_t bytes);
  // For a range of a buffer on `home`. The destination is a GPU or kHostLocation.
  Async<Booking> BookPrefetch(std::string home, std::string destination, uint64_t bytes);

  // The same for a workload's range, which has no booking of its own.
  Async<Booking> BookMove(std::string destination, uint64_t bytes);

  // Keeps memory that the daemon frees and takes again from going to another call meanwhile.
  Booking BookSwap(const std::string& gpu, uint64_t bytes) {
    return ledgers_[gpu].BookUnchecked(bytes);
  }

  // Whoever grants a lease or restores a process has the GPU's turn from the reading until the
  // memory is taken.
  Async<Cleanup> TakeTurn(const std::string& gpu) { return turns_[gpu].Take(kNoDeadline); }
  // With all tenants.
  Async<Room> Measure(std::string gpu);

  bool HasPromises(const std::string& gpu) const { return surveyor_.HasPromises(gpu); }
  // Free memory, and what is left of it after all that the daemon has promised.
  using Availability = std::pair<nvml::Memory, uint64_t>;
  Async<Availability> ReadAvailable(std::shared_ptr<Gpu> gpu);
  // Whether those two are equal, whatever the reading.
  bool IsAllAvailable(const std::string& gpu) const;
  // What is left of `free_bytes` after the daemon's managed buffers alone.
  uint64_t LessManaged(const std::string& gpu, uint64_t free_bytes) const;

 private:
  Async<Availability> ReadAvailableAlone(std::shared_ptr<Gpu> gpu) const;
  Async<Booking> Book(std::string gpu, Ledger::Use use, uint64_t bytes);

  const Inventory* inventory_;
  Surveyor surveyor_;
  std::map<std::string, Ledger> ledgers_;
  std::map<std::string, Turns> turns_;
  std::map<std::string, SharedReading<Availability>> readings_;
  uint64_t moving_to_host_bytes_ = 0;
  Listeners listeners_;
  Cleanup hear_journal_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_ADMISSION_ADMISSION_H_
