#include "server/daemon/jobs/ownership.h"

#include <ranges>

namespace gpukeeper {

Result<> CheckOwns(const Owner& owner, const ProcessIdentity& process, const Records& records) {
  if (owner.user_id && owner.user_id == process.user_id) return {};
  for (const LeaseRecord& lease : records.journal().leases | std::views::values) {
    if (lease.members.contains(process.key) && lease.owner.Key() == owner.Key()) return {};
  }
  return Fail(Reason::kNotOwner, "Process {} does not belong to {}. Ask its user, or an admin.",
              process.key.pid, owner.name);
}

Result<> CheckOwns(const Owner& owner, const LeaseRecord& lease) {
  if (lease.owner.Key() == owner.Key()) return {};
  return Fail(Reason::kNotOwner, "Lease {} belongs to {}, not to {}. Ask its owner, or an admin.",
              lease.id, lease.owner.name.empty() ? "a scheduler" : lease.owner.name, owner.name);
}

int32_t PriorityOf(const ProcessKey& process, const Journal& journal) {
  std::optional<int32_t> highest;
  for (const LeaseRecord& lease : journal.leases | std::views::values) {
    if (lease.members.contains(process)) highest = std::max(highest, std::optional(lease.priority));
  }
  return highest.value_or(0);
}

Async<ProcessKey> FindOwnedProcess(Owner owner, ProcessKey key, ProcReader& proc,
                                   const Records& records) {
  GK_CO_TRY(co_await proc.CheckPids());
  GK_CO_ASSIGN(const auto processes,
               co_await proc.Identify(std::vector(1, key), ProcReader::Names::kWithout));
  GK_CO_ASSIGN(const ProcessIdentity process, processes.at(key.pid));
  GK_CO_TRY(CheckOwns(owner, process, records));
  co_return process.key;
}

}  // namespace gpukeeper
