#ifndef GPUKEEPER_SERVER_DAEMON_OBSERVE_EVENT_LOG_H_
#define GPUKEEPER_SERVER_DAEMON_OBSERVE_EVENT_LOG_H_

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "server/daemon/gpu/health.h"
#include "server/daemon/gpu/xid_listener.h"
#include "server/daemon/jobs/identity.h"
#include "server/daemon/memory/lease_notice.h"
#include "server/daemon/memory/lending_notice.h"
#include "server/daemon/runtime/listeners.h"
#include "server/daemon/store/history_file.h"

namespace gpukeeper {

// event.proto explains these structs.

struct Caller {
  std::string role;
  std::string address;
  std::string user_agent;
  std::string identity;
};

struct ApiChange {
  std::string method;
  std::string target;
  Caller caller;
  std::string reason;
  std::string request;
};

struct NodeEvent {
  enum class Kind {
    kXid,
    kHealthChanged,
    kProcessStarted,
    kProcessEnded,
    kChange,
    kDriverChanged,
    kLeaseChanged,
    kLeaseExceeded,
    kProcessStateChanged,
    kLimitReached,
    kLeaseMemoryTaken,
    kProcessStrayed,
    kLeaseNotEnforced,
    kMemoryLent,
    kMemoryReturned,
    kProcessWaiting,
    kProcessStaysAwake
  };

  Kind kind;
  // As Gpu::id and Gpu::parent. Empty if it is about no one device.
  std::string gpu;
  std::string parent;
  std::string message;
  std::variant<std::monostate, XidReport, Health, ProcessIdentity, ApiChange, LeaseRecord,
               SuspensionRecord, Loan, StoredEvent>
      detail;
  std::optional<Error> error;
  // The log sets these two.
  uint64_t sequence = 0;
  WallTime time;
};

// The recent history, in memory. Each kind of event has its own bound, so that a flood of one
// drives out no other.
class EventLog {
 public:
  static constexpr size_t kMaxPerKind = HistoryFile::kMaxEventsPerKind;
  static constexpr size_t kMaxPage = 256;

  struct Query {
    // A page's, "now", or empty for the oldest.
    std::string cursor;
    // Each is empty for all.
    std::string gpu;
    std::set<NodeEvent::Kind> kinds;
    // For a MIG instance, its GPU, whose XIDs are its own too.
    std::string parent;
    size_t most = kMaxPage;
  };

  struct Page {
    // Valid until the next Add.
    std::vector<const NodeEvent*> events;
    std::string cursor;
    bool has_more = false;
    bool missed = false;
  };

  explicit EventLog(std::string instance_id) : instance_id_(std::move(instance_id)) {}

  // Puts the events of earlier runs, oldest first, before its own. `store` gets each of its own.
  // Call it once, before any Read.
  void Persist(std::vector<StoredEvent> earlier, std::function<void(const NodeEvent&)> store);
  void Add(NodeEvent event);
  // For the libraries that report through a callback.
  void AddXid(const std::string& gpu, const XidReport& report, const std::string& message);
  void AddSuspension(const SuspensionRecord& suspension, const std::string& message);
  void AddLease(const LeaseNotice& notice);
  void AddLending(const LendingNotice& notice);
  Result<Page> Read(const Query& query) const;
  // Told of each event.
  Listeners& listeners() { return listeners_; }

 private:
  struct Ring {
    std::deque<NodeEvent> events;
    uint64_t last_dropped = 0;
  };

  // The sequence to go on after, and whether the cursor is from an earlier run.
  Result<std::pair<uint64_t, bool>> ParseCursor(const std::string& cursor) const;

  std::string instance_id_;
  std::map<NodeEvent::Kind, Ring> rings_;
  uint64_t last_sequence_ = 0;
  // By instance id, the last that is kept of each earlier run.
  std::map<std::string, uint64_t, std::less<>> earlier_runs_;
  std::function<void(const NodeEvent&)> store_;
  Listeners listeners_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_OBSERVE_EVENT_LOG_H_
