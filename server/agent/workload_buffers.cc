#include "server/agent/workload_buffers.h"

#include <algorithm>
#include <set>

namespace gpukeeper::agent {

Result<LocatedBuffer> WorkloadBuffers::Locate(const std::string& id) const {
  if (!id.starts_with(kUnnamedBufferStart)) return LocateNamed(id);
  if (!found_.contains(id)) GK_TRY(Search());
  const auto known = found_.find(id);
  if (known == found_.end()) return FailWithNoBuffer(id);
  GK_ASSIGN(const auto now, cuda::FindAllocation(device_->driver(), known->second.bytes.address()));
  if (!now || now->id != known->second.id) return FailWithNoBuffer(id);
  return LocatedBuffer{{BufferKind::kManaged, now->bytes.size()}, now->bytes};
}

Result<std::vector<std::string>> WorkloadBuffers::Ids() const {
  GK_TRY(Search());
  std::vector<std::string> ids;
  std::set<std::pair<uint64_t, uint64_t>> named;
  for (const auto& [name, range] : Registry::Get().List<NamedRange>()) {
    ids.push_back(name);
    named.emplace(range.address, range.bytes);
  }
  for (const auto& [id, allocation] : found_) {
    if (!named.contains({allocation.bytes.address(), allocation.bytes.size()})) ids.push_back(id);
  }
  std::ranges::sort(ids);
  return ids;
}

Result<> WorkloadBuffers::Search() const {
  GK_ASSIGN(const auto allocations, cuda::ListManagedAllocations(device_->driver()));
  found_.clear();
  for (const cuda::Allocation& allocation : allocations) {
    if (allocation.ordinal == device_->ordinal())
      found_.emplace(std::format("{}{}", kUnnamedBufferStart, allocation.id), allocation);
  }
  return {};
}

Result<LocatedBuffer> WorkloadBuffers::LocateNamed(const std::string& id) const {
  const auto loan = Registry::Get().Borrow<NamedRange>(id);
  if (!loan) return FailWithNoBuffer(id);
  const auto [address, bytes] = loan->thing;
  GK_ASSIGN(const auto whole, cuda::FindAllocation(device_->driver(), address));
  if (!whole || whole->ordinal != device_->ordinal()) return FailWithNoBuffer(id);
  const Result<cuda::DeviceBytes> part =
      whole->bytes.Subspan(address - whole->bytes.address(), bytes);
  if (!part) return FailWithNoBuffer(id);
  return LocatedBuffer{{whole->managed ? BufferKind::kManaged : BufferKind::kPlain, bytes}, *part};
}

}  // namespace gpukeeper::agent
