#ifndef GPUKEEPER_SERVER_DAEMON_EVENTS_NODE_EVENT_H_
#define GPUKEEPER_SERVER_DAEMON_EVENTS_NODE_EVENT_H_

#include <optional>
#include <string>
#include <variant>

#include "server/daemon/health/health.h"
#include "server/daemon/processes/identity.h"
#include "server/daemon/state/journal.h"

namespace gpukeeper {

// event.proto explains these structs.

struct XidReport {
  nvml::Xid xid;
  bool is_fault = false;
  Health::Action action = Health::Action::kNone;
};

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
    kProcessStateChanged
  };

  Kind kind;
  // As Gpu::id and Gpu::parent. Empty if it is about no one device.
  std::string gpu;
  std::string parent;
  std::string message;
  std::variant<std::monostate, XidReport, Health, ProcessIdentity, ApiChange, LeaseRecord,
               SuspensionRecord>
      detail;
  std::optional<Error> error;
  // The log sets these two.
  uint64_t sequence = 0;
  WallTime time;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_EVENTS_NODE_EVENT_H_
