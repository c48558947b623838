#include "server/daemon/processes/holder_index.h"

#include <algorithm>
#include <vector>

namespace gpukeeper {

void HolderIndex::Add(const LeaseRecord& lease) {
  if (lease.holder.process) by_process_[*lease.holder.process].push_back(count_);
  for (const ProcessKey& member : lease.members) by_process_[member].push_back(count_);
  if (!lease.holder.pod_uid.empty()) by_pod_[lease.holder.pod_uid].push_back(count_);
  ++count_;
}

std::vector<size_t> HolderIndex::HeldBy(const Lineage& lineage) const {
  std::vector<size_t> held;
  const auto collect = [&](const auto& index, const auto& key) {
    if (const auto found = index.find(key); found != index.end()) held.append_range(found->second);
  };
  collect(by_pod_, lineage.pod_uid);
  collect(by_process_, lineage.key);
  for (const ProcessKey& ancestor : lineage.ancestors) collect(by_process_, ancestor);
  std::ranges::sort(held);
  held.erase(std::ranges::unique(held).begin(), held.end());
  return held;
}

}  // namespace gpukeeper
