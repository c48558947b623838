#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_QUEUE_PLAN_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_QUEUE_PLAN_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/daemon/jobs/ancestry.h"
#include "server/daemon/memory/quotas.h"

namespace gpukeeper {

// A request that has been passed this often goes first within its priority.
inline constexpr uint32_t kMaxTimesPassed = 8;

// A device that takes leases now.
struct GpuRoom {
  uint64_t available_bytes = 0;
  // What it could give if it were empty.
  uint64_t capacity_bytes = 0;
};

// A process on a GPU where it has no lease.
struct UnleasedUse {
  ProcessAncestry process;
  std::string gpu;
  uint64_t bytes = 0;
};

// What decides the queue's order.
struct QueueFacts {
  // By UUID.
  std::map<std::string, GpuRoom> gpus;
  // With every owner in the queue.
  OwnerUses owners;
  // These two are part of the owners' use already. The second is by lease id.
  std::vector<UnleasedUse> unleased;
  std::map<std::string, uint64_t> beyond_lease_bytes;
  // Holders that are stopped, as by Ctrl-Z.
  std::set<ProcessKey> stopped;
};

// Where a request stands.
struct QueueTurn {
  enum class Verdict {
    // It may fit, or be able to make room.
    kTry,
    // What is available is for those ahead of it.
    kBehind,
    // These three keep no memory from later requests.
    kOverQuota,
    kTooFewDevices,
    kHolderStopped
  };

  const QueuedRequest* queued = nullptr;
  Verdict verdict = Verdict::kTry;
  // For kOverQuota.
  std::optional<Error> error;

  bool waits_for_memory() const { return verdict <= Verdict::kBehind; }
};

// Whether the lease could be on that device, once enough is free.
bool CouldUse(const LeaseRequest& request, const std::string& gpu, uint64_t capacity_bytes);

// What a grant would add to its owner's use. What its holder uses there already counts only once.
// The growth of a lease is a request with that lease's id.
uint64_t AddedBytes(const LeaseRequest& request, const QueueFacts& facts);

// Orders the requests: by priority, then those passed too often, then the owner with the least
// memory, then age. Each keeps its size from later ones on every device that it could use, and in
// its quotas, so that none can delay it.
std::vector<QueueTurn> PlanQueue(const std::vector<const QueuedRequest*>& queue,
                                 const QueueFacts& facts, const Quotas& quotas);

// By GPU, what those ahead of `queued` wait for, and it must leave available. Null is behind all.
std::map<std::string, uint64_t> BytesAhead(const std::vector<QueueTurn>& turns,
                                           const QueuedRequest* queued, const QueueFacts& facts);

// The first ids of those whom a grant of `granted` passes: of each other owner, the oldest request
// of its priority that waits for memory or a quota, if that is older.
std::vector<std::string> FindPassed(const std::vector<QueueTurn>& turns,
                                    const QueuedRequest& granted);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_QUEUE_PLAN_H_
