#include "server/daemon/processes/lineage.h"

#include <algorithm>

#include "server/daemon/processes/identity.h"

namespace gpukeeper {

bool Lineage::Holds(const LeaseRecord& lease) const {
  const auto is_named = [&](const ProcessKey& process) {
    return lease.holder.process == process || lease.members.contains(process);
  };
  return (!pod_uid.empty() && pod_uid == lease.holder.pod_uid) || is_named(key) ||
         std::ranges::any_of(ancestors, is_named);
}

Result<Lineage> ReadLineage(const std::string& proc, pid_t pid, std::string_view node) {
  constexpr size_t kMostAncestors = 64;
  GK_ASSIGN(ProcessIdentity process, ReadIdentity(proc, {pid}, node));
  Lineage lineage{.key = process.key, .pod_uid = process.container.pod_uid};
  while (process.parent > 0 && lineage.ancestors.size() < kMostAncestors) {
    const Result<ProcessIdentity> parent = ReadStat(proc, {process.parent});
    // A younger one has taken the pid of a parent that has just ended.
    if (!parent || parent->key.start > process.key.start) break;
    lineage.ancestors.push_back(parent->key);
    process = *parent;
  }
  return lineage;
}

}  // namespace gpukeeper
