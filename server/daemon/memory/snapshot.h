#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_SNAPSHOT_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_SNAPSHOT_H_

#include <map>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "core/nvml/readings.h"
#include "server/daemon/jobs/ancestry.h"

namespace gpukeeper {

// A restore takes up to 17 MiB more than NVML had shown for the process.
inline constexpr uint64_t kRestoreOverhead = 32 * kMiB;

// A process that has memory on a GPU, or had until it was suspended.
struct GpuProcess {
  // A returning one is suspended, and has its room reserved.
  enum class Presence { kRunning, kSuspended, kReturning };

  ProcessAncestry ancestry;
  uint64_t bytes = 0;
  Presence presence = Presence::kRunning;

  // A lease from after its suspension began was granted to it as it is, and does not lapse.
  WallTime suspended_since = WallTime::max();
  // What it needs beyond its bytes in order to return.
  uint64_t margin_bytes = 0;
};

// What is being freed for a process or for the growth of a lease, and is kept from all others.
struct KeptRoom {
  uint64_t bytes = 0;
  ProcessKey process;
  std::string lease_id;
};

// One reading of a GPU beside the promises made on it. Change a copy to see what would happen.
struct MemorySnapshot {
  nvml::Memory memory;
  // For the daemon's own managed buffers, and its allocations under way.
  uint64_t own_bytes = 0;
  // Oldest first, and none that has failed.
  std::vector<LeaseRecord> leases;
  std::vector<GpuProcess> gpu_processes;
  // False if pids are untrusted or /proc has stalled, so that a holder may pass for a stranger.
  bool traced = true;
  // By the id of a PENDING lease: what those that it suspends would need, should it fail.
  std::map<std::string, uint64_t> victim_bytes;

  // What is in the holds of claimed leases and of restores. It counts as free, and as promised.
  uint64_t kept_bytes = 0;
  // What is promised but not held, as far as the reading was steady enough to tell.
  uint64_t booked_bytes = 0;
  // How much more may be available, since agents changed their holds during the reading.
  uint64_t unsteady_bytes = 0;
  KeptRoom kept_room;

  uint64_t FreeOrKept() const { return memory.free_bytes + kept_bytes; }
  // What is free but promised to leases and returning processes, or is kept_room.
  uint64_t Reserved() const;
  uint64_t Available() const;
  // What running holders use, by lease id. A process fills its leases in turn, so no byte counts
  // twice, and what is left over goes to the last.
  std::map<std::string, uint64_t> Use() const;
  // How much it could give up before a lease of its own would reserve the same bytes.
  uint64_t AboveLease(const ProcessKey& process) const;

  // The shortfall of these two is 0 if it fits. The lease or process may be in the snapshot
  // already.
  Shortage ToGrant(const LeaseRecord& lease) const;
  // Other returning processes do not count, or two could wait for each other.
  Shortage ToResume(const ProcessKey& process) const;

  // For `bytes` beyond its leases. With `takes_back`, also for all that those have lent.
  Shortage ToAllocate(const ProcessKey& process, uint64_t bytes, bool takes_back) const;

  void Release(const ProcessKey& process, uint64_t bytes);
  void Lend(const std::string& lease_id, uint64_t bytes);
  void Suspend(const ProcessKey& process);
  // Null if there is none.
  const GpuProcess* Find(const ProcessKey& process) const;
};

// A kOutOfMemory that ends `need`, which says who needs what, with the figures.
std::unexpected<Error> FailWithShortage(Shortage shortage, std::string_view need);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_SNAPSHOT_H_
