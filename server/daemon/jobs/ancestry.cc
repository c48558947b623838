#include "server/daemon/jobs/ancestry.h"

#include <algorithm>
#include <vector>

#include "server/daemon/jobs/identity.h"

namespace gpukeeper {

bool ProcessAncestry::Holds(const LeaseRecord& lease) const {
  const auto is_named = [&](const ProcessKey& process) {
    return lease.holder.process == process || lease.members.contains(process);
  };
  const bool is_in_job = slurm_job_id != 0 && slurm_job_id == lease.holder.slurm_job_id &&
                         user_id && user_id == lease.owner.user_id;
  return is_in_job || (!pod_uid.empty() && pod_uid == lease.holder.pod_uid) || is_named(key) ||
         std::ranges::any_of(ancestors, is_named);
}

Result<ProcessAncestry> ReadAncestry(const std::string& proc, pid_t pid, std::string_view node) {
  constexpr size_t kMaxAncestors = 64;
  GK_ASSIGN(ProcessIdentity process, ReadIdentity(proc, {pid}, node));
  ProcessAncestry ancestry{
      .key = process.key, .pod_uid = process.container.pod_uid, .user_id = process.user_id};
  while (process.parent > 0 && ancestry.ancestors.size() < kMaxAncestors) {
    const Result<ProcessIdentity> parent = ReadStat(proc, {process.parent});
    // A younger one has taken the pid of a parent that has just ended.
    if (!parent || parent->key.start > process.key.start) break;
    ancestry.ancestors.push_back(parent->key);
    process = *parent;
    if (ancestry.slurm_job_id == 0) ancestry.slurm_job_id = ReadSlurmJobOf(proc, process);
  }
  return ancestry;
}

void HolderIndex::Add(const LeaseRecord& lease) {
  if (lease.holder.process) by_process_[*lease.holder.process].push_back(count_);
  for (const ProcessKey& member : lease.members) by_process_[member].push_back(count_);
  if (!lease.holder.pod_uid.empty()) by_pod_[lease.holder.pod_uid].push_back(count_);
  if (lease.holder.slurm_job_id != 0 && lease.owner.user_id)
    by_slurm_job_and_user_[{lease.holder.slurm_job_id, lease.owner.user_id}].push_back(count_);
  ++count_;
}

std::vector<size_t> HolderIndex::HeldBy(const ProcessAncestry& ancestry) const {
  std::vector<size_t> held;
  const auto collect = [&](const auto& index, const auto& key) {
    if (const auto found = index.find(key); found != index.end()) held.append_range(found->second);
  };
  collect(by_pod_, ancestry.pod_uid);
  collect(by_slurm_job_and_user_, std::pair(ancestry.slurm_job_id, ancestry.user_id));
  collect(by_process_, ancestry.key);
  for (const ProcessKey& ancestor : ancestry.ancestors) collect(by_process_, ancestor);
  std::ranges::sort(held);
  held.erase(std::ranges::unique(held).begin(), held.end());
  return held;
}

}  // namespace gpukeeper
