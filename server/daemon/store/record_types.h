#ifndef GPUKEEPER_SERVER_DAEMON_STORE_RECORD_TYPES_H_
#define GPUKEEPER_SERVER_DAEMON_STORE_RECORD_TYPES_H_

#include <sys/types.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/daemon/store/process_key.h"

namespace gpukeeper {

using WallTime = std::chrono::system_clock::time_point;

struct Fault {
  // Absent for a probe that failed.
  std::optional<unsigned> xid;
  std::string message;
  uint64_t count = 0;
  WallTime first_time;
  WallTime last_time;

  bool operator==(const Fault&) const = default;
};

// By reason.
using Faults = std::map<std::string, Fault>;

struct Cordon {
  std::string reason;
  WallTime time;

  bool operator==(const Cordon&) const = default;
};

struct DeviceRecord {
  // Absent for a MIG instance, and for a GPU that the driver no longer lists.
  std::optional<unsigned> index;
  std::string model;
  // Empty for a MIG instance, and for a GPU that has been replaced or taken away.
  std::string pci_address;
  std::optional<Cordon> cordon;
  Faults faults;

  // Whether it is a GPU that the node should have.
  bool expected() const { return index || !pci_address.empty(); }
  bool worth_keeping() const { return expected() || cordon || !faults.empty(); }
  bool operator==(const DeviceRecord&) const = default;
};

// What outlasts the daemon, besides the journal.
struct NodeRecord {
  // By UUID.
  std::map<std::string, DeviceRecord> devices;
  // The kernel's id of the boot in which the driver was detached.
  std::optional<std::string> detached_in_boot;

  bool operator==(const NodeRecord&) const = default;
};

// lease_service.proto and process_service.proto explain these structs. The numbers of their enums
// are stored: append, never renumber.

// A Unix user, or without `user_id` the name in a certificate. The release's leases have neither.
struct Owner {
  std::string name;
  std::optional<uid_t> user_id;

  // Equal for one owner, even if a user is renamed.
  std::string Key() const { return user_id ? std::to_string(*user_id) : ":" + name; }
  bool operator==(const Owner&) const = default;
};

struct Holder {
  std::optional<ProcessKey> process;
  std::string pod_uid;
  // 0 for none.
  uint32_t slurm_job_id = 0;

  // What names its Slurm job or its pod. Empty if it has neither.
  std::string JobKey() const {
    return slurm_job_id != 0 ? "slurm-" + std::to_string(slurm_job_id) : pod_uid;
  }
  bool operator==(const Holder&) const = default;
};

struct RoomStep {
  enum class Kind { kReclaim, kSuspend, kLend };

  Kind kind = Kind::kReclaim;
  ProcessKey process;
  uint64_t freed_bytes = 0;

  bool operator==(const RoomStep&) const = default;
};

struct LeaseRecord {
  enum class State { kPending, kHeld, kClaimed, kFailed, kEnded, kQueued };

  std::string id;
  State state = State::kPending;
  std::string gpu;
  uint64_t size_bytes = 0;
  // The largest number is none.
  uint64_t limit_bytes = UINT64_MAX;
  std::chrono::nanoseconds ttl{};
  Holder holder;
  // The holder's processes that have been met. They stay its own when their parent ends.
  std::set<ProcessKey> members;
  std::string token;
  std::string batch_id;
  // Equal for requests that are repeats of each other.
  std::string request;
  WallTime create_time;
  std::vector<RoomStep> room_steps;
  std::optional<Error> error;
  // Its holder has ended while suspended, when others may have been given the lease's memory.
  bool must_fit_again = false;
  // Whether an agent with a gate has ever joined it.
  bool has_had_gate = false;
  Owner owner;
  // Whether it was made with the role user.
  bool by_user = false;
  int32_t priority = 0;
  // The part of its size that others have for now.
  uint64_t lent_bytes = 0;
  bool holder_allows_suspend = false;
  // Whether its creator was willing to wait in the queue.
  bool may_wait = false;

  // The rest is not stored.
  // Absent until the daemon has taken the hold, which may be a little less than the size.
  std::optional<uint64_t> held_bytes;
  // Members whose agent has a gate, and those that are known to have none. In the second, the pid 0
  // stands for whoever a claim that named no process was for.
  std::set<ProcessKey> gated;
  std::set<ProcessKey> ungated;
  // Why the gate's count is not believed, if it is not.
  std::string set_aside;
  // Whether its holder used more than its size, and than its limit, at the last reading.
  bool is_exceeded = false;
  bool is_over_limit = false;
  // How many refusals at the limit have been announced.
  uint64_t told_refusals = 0;
  // It is reserved while its hold is being taken, but not shown.
  bool tentative = false;

  uint64_t unlent_bytes() const { return size_bytes - std::min(size_bytes, lent_bytes); }
  // Whether it could not be held again after a restart, because others have its memory.
  bool lacks_memory() const {
    return state == State::kHeld && error && error->reason == Reason::kOutOfMemory;
  }
  State GrantedState() const { return members.empty() ? State::kHeld : State::kClaimed; }
  bool has_holder() const { return holder != Holder() || !members.empty(); }
  bool operator==(const LeaseRecord&) const = default;
};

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
  Owner owner;
  // Whether it was made with the role user.
  bool by_user = false;
  int32_t priority = 0;
  bool spread = false;
  bool holder_allows_suspend = false;
  // These three are not stored.
  bool may_wait = false;
  bool dry_run = false;
  // For a single lease. Empty for a random one.
  std::string token;

  bool accepts(const std::string& gpu) const { return devices.empty() || devices.contains(gpu); }
  uint64_t total_bytes() const { return size_bytes * ids.size(); }
  // Equal for repeats. It is stored, so every release must give the same.
  std::string Fingerprint() const;
  // A tentative lease, with no device yet.
  LeaseRecord Draft(const std::string& id, const std::string& token, WallTime now) const;
  // One for each id.
  Result<std::vector<std::string>> NewTokens() const;
  bool operator==(const LeaseRequest&) const = default;
};

struct QueuedRequest {
  LeaseRequest request;
  // One for each of its ids.
  std::vector<std::string> tokens;
  WallTime create_time;
  // How often a younger request has been put ahead of it, and granted.
  uint32_t times_passed = 0;

  const std::string& id() const { return request.ids[0]; }
  bool operator==(const QueuedRequest&) const = default;
};

struct SuspensionRecord {
  enum class State { kRunning, kSuspending, kSuspended, kResuming, kFailed };
  using SteadyTime = std::chrono::steady_clock::time_point;

  ProcessKey process;
  State state = State::kSuspending;
  std::string gpu;
  uint64_t size_bytes = 0;
  WallTime start_time;
  // The monotonic clock lasts as long as the process can.
  std::optional<SteadyTime> due;
  std::string lease_id;
  std::optional<Error> error;
  // Whether its next CUDA call asks for its memory.
  bool asleep = false;
  // Whether it may be locked, so that its agent must be left alone. Not stored.
  bool frozen = true;
  // Whether a CUDA call of its own waits for the resume. Not stored.
  bool wanted = false;
  // False for a record from the state file, until it has been compared with the mark. Not stored.
  bool verified = false;
  // Whether its agent makes a restore wait for room. Read from the mark, and not stored.
  bool has_gate = false;

  // What must be free beyond its size. Without the gate, a restore that falls short loses the
  // process.
  uint64_t margin_bytes() const { return has_gate ? 0 : uint64_t{128} << 20; }
  bool IsDue(SteadyTime now) const { return state != State::kFailed && due && *due <= now; }
  bool operator==(const SuspensionRecord&) const = default;
};

// What the daemon owes to others.
struct Journal {
  // By id.
  std::map<std::string, LeaseRecord> leases;
  std::map<ProcessKey, SuspensionRecord> suspensions;
  // By the first of its ids.
  std::map<std::string, QueuedRequest> queue;

  bool operator==(const Journal&) const = default;
};

// Entries to write. An empty one is to be deleted.
struct JournalChanges {
  std::map<std::string, std::optional<LeaseRecord>> leases;
  std::map<ProcessKey, std::optional<SuspensionRecord>> suspensions;
  std::map<std::string, std::optional<QueuedRequest>> queue;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_STORE_RECORD_TYPES_H_
