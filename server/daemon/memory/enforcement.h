#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_ENFORCEMENT_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_ENFORCEMENT_H_

#include <cstdint>
#include <map>
#include <string>

#include "server/daemon/memory/holds.h"
#include "server/daemon/memory/lease_table.h"
#include "server/daemon/memory/snapshot.h"

namespace gpukeeper {

// How a lease is being kept just now.
struct Enforcement {
  uint64_t held_bytes = 0;
  uint64_t refusals = 0;
  uint64_t waits = 0;
  // Why its limit or its guarantee does not hold. Empty if both do.
  std::string gap;
};

Enforcement ReadEnforcement(const LeaseRecord& lease, const Holds& holds);

// Compares what the gates have written in the ledgers with a GPU's readings, and raises the events.
class EnforcementMonitor {
 public:
  EnforcementMonitor(Holds& holds, LeaseTable& table) : holds_(&holds), table_(&table) {}

  void Inspect(const std::string& gpu, const MemorySnapshot& snapshot);

 private:
  // As of the last inspection.
  struct Seen {
    Enforcement enforcement;
    Clock::time_point next_limit_event;
    Clock::time_point next_wait_event;
    Deadline has_gap_since = kNoDeadline;
    uint64_t changes = 0;
    // Since when the ledger has been at rest, and at odds with NVML.
    Deadline disagrees_since = kNoDeadline;
    std::set<pid_t> strays;
  };
  struct SeenGpu {
    // By KeyOf.
    std::map<std::string, Seen> leases;
    // What each process had when no hold last fell short.
    std::map<pid_t, uint64_t> undisputed_bytes;
  };

  void ReportUse(const LeaseRecord& lease, uint64_t used_bytes);
  void ReportCounts(const LeaseRecord& lease, const MemorySnapshot& snapshot, const SeenGpu& gpu,
                    Seen& seen) const;
  void InspectMembers(const LeaseRecord& lease, const Ledger& ledger,
                      const MemorySnapshot& snapshot, Seen& seen);

  Holds* holds_;
  LeaseTable* table_;
  std::map<std::string, SeenGpu> gpus_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_ENFORCEMENT_H_
