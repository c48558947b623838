#ifndef GPUKEEPER_SERVER_DAEMON_JOBS_ANCESTRY_H_
#define GPUKEEPER_SERVER_DAEMON_JOBS_ANCESTRY_H_

#include <map>
#include <string>
#include <vector>

#include "server/daemon/store/record_types.h"

namespace gpukeeper {

// What decides whose leases a process counts against.
struct ProcessAncestry {
  ProcessKey key;
  std::vector<ProcessKey> ancestors;
  std::string pod_uid;
  std::optional<uid_t> user_id;
  // 0 for none. It counts only for leases of the same user, since any user can name any job.
  uint32_t slurm_job_id = 0;

  // Whether it is one of the holder's processes.
  bool Holds(const LeaseRecord& lease) const;
};

// Fails as ReadIdentity does.
Result<ProcessAncestry> ReadAncestry(const std::string& proc, pid_t pid,
                                     std::string_view node = "");

// Finds a process's leases, as ProcessAncestry::Holds would, without trying each.
class HolderIndex {
 public:
  // Leases are numbered from 0, in the order that they are added.
  void Add(const LeaseRecord& lease);

  // Each once, in rising order.
  std::vector<size_t> HeldBy(const ProcessAncestry& ancestry) const;

 private:
  size_t count_ = 0;
  std::map<ProcessKey, std::vector<size_t>> by_process_;
  std::map<std::string, std::vector<size_t>> by_pod_;
  std::map<std::pair<uint32_t, std::optional<uid_t>>, std::vector<size_t>> by_slurm_job_and_user_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_JOBS_ANCESTRY_H_
