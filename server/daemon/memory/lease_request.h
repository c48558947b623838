#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_REQUEST_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_REQUEST_H_

#include <chrono>
#include <set>
#include <string>
#include <vector>

#include "server/daemon/store/record_types.h"

namespace gpukeeper {

// For one lease, or for a batch on distinct devices.
struct LeaseRequest {
  std::vector<std::string> ids;
  std::string batch_id;
  // UUIDs to choose from. Empty for all.
  std::set<std::string> devices;
  uint64_t size_bytes = 0;
  uint64_t limit_bytes = 0;
  std::chrono::nanoseconds ttl{};
  Holder holder;
  bool may_reclaim = false;
  std::vector<ProcessKey> may_suspend;
  bool dry_run = false;

  bool may_make_room() const { return may_reclaim || !may_suspend.empty(); }
  // Equal for repeats. It is stored, so every release must give the same.
  std::string Fingerprint() const;
  // A tentative lease, with a new token and no device yet.
  Result<LeaseRecord> Draft(const std::string& id, WallTime now) const;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_REQUEST_H_
