#ifndef GPUKEEPER_SERVER_DAEMON_PROCESSES_LINEAGE_H_
#define GPUKEEPER_SERVER_DAEMON_PROCESSES_LINEAGE_H_

#include <string>
#include <vector>

#include "server/daemon/state/journal.h"

namespace gpukeeper {

// What decides whose leases a process counts against.
struct Lineage {
  ProcessKey key;
  std::vector<ProcessKey> ancestors;
  std::string pod_uid;

  // Whether it is one of the holder's processes.
  bool Holds(const LeaseRecord& lease) const;
};

// Fails as ReadIdentity does.
Result<Lineage> ReadLineage(const std::string& proc, pid_t pid, std::string_view node = "");

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_PROCESSES_LINEAGE_H_
