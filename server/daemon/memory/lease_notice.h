#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_NOTICE_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_NOTICE_H_

#include <string>

#include "server/daemon/store/record_types.h"

namespace gpukeeper {

// Something that has happened to a lease.
struct LeaseNotice {
  // event.proto explains these.
  enum class Kind { kChanged, kExceeded, kLimitReached, kMemoryTaken, kStrayed, kNotEnforced };

  // Without its token.
  LeaseRecord lease;
  // For a lease on a MIG instance, the UUID of its GPU.
  std::string parent;
  std::string message;
  Kind kind = Kind::kChanged;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_NOTICE_H_
