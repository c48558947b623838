#ifndef GPUKEEPER_SERVER_DAEMON_PROCESSES_HOLDER_INDEX_H_
#define GPUKEEPER_SERVER_DAEMON_PROCESSES_HOLDER_INDEX_H_

#include <map>
#include <string>
#include <vector>

#include "server/daemon/processes/lineage.h"

namespace gpukeeper {

// Finds a process's leases, as Lineage::Holds would, without trying each.
class HolderIndex {
 public:
  // Leases are numbered from 0, in the order that they are added.
  void Add(const LeaseRecord& lease);

  // Each once, in rising order.
  std::vector<size_t> HeldBy(const Lineage& lineage) const;

 private:
  size_t count_ = 0;
  std::map<ProcessKey, std::vector<size_t>> by_process_;
  std::map<std::string, std::vector<size_t>> by_pod_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_PROCESSES_HOLDER_INDEX_H_
