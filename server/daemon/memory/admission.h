#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_ADMISSION_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_ADMISSION_H_

#include <map>
#include <string>

#include "core/base/bytes.h"
#include "server/daemon/gpu/inventory.h"
#include "server/daemon/gpu/sampler.h"
#include "server/daemon/jobs/resume_step.h"
#include "server/daemon/memory/daemon_reservations.h"
#include "server/daemon/memory/snapshot_reader.h"
#include "server/daemon/runtime/async_mutex.h"
#include "server/daemon/runtime/gpu_locks.h"
#include "server/daemon/runtime/single_flight.h"

namespace gpukeeper {

// Decides whether the daemon may take something on a GPU, from live readings. GPUs go by UUID.
class Admission final : public AvailableMemory, public ResumeAdmission {
 public:
  // Above the 527 MiB that one takes on an H200.
  static constexpr uint64_t kContextBytes = 640 * kMiB;

  Admission(Loop& loop, const TimeSource& time, const Inventory& inventory, Records& records,
            ProcReader& proc, Holds& holds)
      : inventory_(&inventory),
        holds_(&holds),
        snapshot_reader_(time, records, proc, holds),
        availability_(loop),
        lease_use_(loop),
        hear_journal_(records.journal_listeners().Add([this] { listeners_.Notify(); })) {}

  Listeners& listeners() override { return listeners_; }

  // Fails with kWrongComputeMode where a context of ours would lock a workload out.
  Async<> CheckShared(std::string gpu) const;

  // Keep each reservation until the driver has answered, or for a managed buffer until it is freed.
  Async<Reservation> ReserveAllocation(std::string gpu, uint64_t bytes);
  // Refuses bytes that do not fit, where ReserveAllocation leaves that to the driver.
  Async<Reservation> ReserveRoom(std::string gpu, uint64_t bytes);
  Async<Reservation> ReserveManagedBuffer(std::string gpu, uint64_t bytes);
  // For a range of a buffer on `home`. The destination is a GPU or kHostLocation.
  Async<Reservation> ReservePrefetch(std::string home, std::string destination, uint64_t bytes);

  // The same for a workload's range, which has no reservation of its own.
  Async<Reservation> ReserveMove(std::string destination, uint64_t bytes);

  // Keeps memory that the daemon frees and takes again from going to another call meanwhile.
  Reservation ReserveSwap(const std::string& gpu, uint64_t bytes) {
    return own_reservations_[gpu].ReserveUnchecked(bytes);
  }

  // While the result lives, no lease and no job with the agent can take the room. The caller has
  // the Preemptor's lock of the GPU.
  Cleanup KeepRoom(const std::string& gpu, KeptRoom room) {
    holds_->AddBooked(gpu, room.bytes);
    return snapshot_reader_.KeepRoom(gpu, std::move(room));
  }

  GpuLocks& locks() override { return locks_; }
  Async<uint64_t> CheckRoomToResume(SuspensionRecord suspension) override;

  Async<Cleanup> HoldForRestore(SuspensionRecord suspension) override;

  // With all of the GPU's processes. It brings the GPU's booking up to date for the agents.
  Async<MemorySnapshot> ReadSnapshot(std::string gpu);

  // What running holders use, by lease id. Callers share a reading.
  Async<std::map<std::string, uint64_t>> ReadLeaseUse(const std::string& gpu);
  bool HasReservations(const std::string& gpu) const override {
    return snapshot_reader_.HasReservations(gpu);
  }
  Async<Availability> ReadAvailable(std::shared_ptr<Gpu> gpu) override;
  // Whether all free memory is available, whatever the reading.
  bool IsAllAvailable(const std::string& gpu) const;
  uint64_t LessManaged(const std::string& gpu, uint64_t free_bytes) const override;

 private:
  Async<Availability> ReadAvailableAlone(std::shared_ptr<Gpu> gpu) const;
  Async<Reservation> Reserve(std::string gpu, DaemonReservations::Use use, uint64_t bytes);

  const Inventory* inventory_;
  Holds* holds_;
  SnapshotReader snapshot_reader_;
  std::map<std::string, DaemonReservations> own_reservations_;
  GpuLocks locks_;
  SingleFlight<Availability, std::string> availability_;
  SingleFlight<std::map<std::string, uint64_t>, std::string> lease_use_;
  uint64_t moving_to_host_bytes_ = 0;
  Listeners listeners_;
  Cleanup hear_journal_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_ADMISSION_H_
