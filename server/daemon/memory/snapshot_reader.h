#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_SNAPSHOT_READER_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_SNAPSHOT_READER_H_

#include <memory>
#include <string>

#include "server/daemon/gpu/gpu.h"
#include "server/daemon/jobs/proc_reader.h"
#include "server/daemon/memory/holds.h"
#include "server/daemon/memory/snapshot.h"
#include "server/daemon/runtime/time_source.h"
#include "server/daemon/store/records.h"

namespace gpukeeper {

// Reads a GPU's MemorySnapshot. Whatever changes during a reading makes it show less room, never
// more.
class SnapshotReader {
 public:
  // Listing processes is slow, so it is left out where no reservation depends on them.
  enum class ListProcesses { kIfNeeded, kAlways };

  SnapshotReader(const TimeSource& time, const Records& records, ProcReader& proc,
                 const Holds& holds)
      : time_(&time), records_(&records), proc_(&proc), holds_(&holds) {}

  bool HasReservations(const std::string& gpu) const;
  // Readings show it while the result lives. A GPU has one at a time.
  Cleanup KeepRoom(const std::string& gpu, KeptRoom room);
  // The leases are those at the moment of return. own_bytes is left at 0.
  Async<MemorySnapshot> ReadSnapshot(std::shared_ptr<Gpu> gpu, ListProcesses list) const;

 private:
  struct HoldReading {
    std::shared_ptr<const Hold> hold;
    uint64_t size_bytes;
    uint64_t held_bytes;
    uint64_t released_bytes;
    uint64_t changes;
  };

  // By KeyOf. Only holds in pieces.
  std::map<std::string, HoldReading> ReadHolds(const std::string& gpu) const;
  void AddKept(const std::map<std::string, HoldReading>& before, const std::string& gpu,
               MemorySnapshot& snapshot) const;
  void AddSuspended(const std::string& gpu, std::vector<GpuProcess>& gpu_processes) const;
  // Returns MemorySnapshot::traced.
  asio::awaitable<bool> Trace(std::vector<GpuProcess>& gpu_processes) const;

  const TimeSource* time_;
  const Records* records_;
  ProcReader* proc_;
  const Holds* holds_;
  std::map<std::string, KeptRoom> kept_rooms_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_SNAPSHOT_READER_H_
