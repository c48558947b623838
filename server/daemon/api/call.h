#ifndef GPUKEEPER_SERVER_DAEMON_API_CALL_H_
#define GPUKEEPER_SERVER_DAEMON_API_CALL_H_

#include <memory>
#include <string>
#include <string_view>

#include "server/daemon/api/names.h"
#include "server/daemon/contexts/registry.h"
#include "server/daemon/events/node_event.h"
#include "server/daemon/processes/process_table.h"
#include "server/daemon/workers/property_cache.h"

namespace gpukeeper {

class AuditLog;
class Counters;
class DriverSwitch;
class EventLog;
class Grantor;
class LeaseBook;
class MemoryShortcut;
class NodeView;
class Prober;
class Sampler;
class Suspender;
struct Facilities;

// The libraries behind the services.
struct Backend {
  Loop& loop;
  Inventory& inventory;
  PropertyCache& properties;
  Admission& admission;
  ContextRegistry& contexts;
  Agents& agents;
  ProcessTable& processes;
  Records& records;
  EventLog& events;
  Sampler& sampler;
  Prober& prober;
  DriverSwitch& driver_switch;
  NodeView& view;
  Counters& counters;
  AuditLog& audit;
  const Facilities& facilities;
  Suspender& suspender;
  LeaseBook& leases;
  Grantor& grantor;
  MemoryShortcut& shortcut;
};

// What a handler knows of its call, besides the request.
struct Call : Backend {
  Deadline deadline;
  // Whether the method is one that a viewer may call. Those keep no context alive.
  bool only_looks;
  // As in "DeviceService/GetNode".
  std::string_view method;
  // Only for a stream, or a method that changes something.
  Caller caller;
};

// Resolves the GPU in a name. It does not look for the context.
Async<ContextKey> ResolveKey(const Call& call, ResourceName name);

// ParseName, for a call that no workload can allow.
Result<ResourceName> ParseHostedName(std::string_view field, std::string_view text,
                                     std::string_view form);

// The UUID of the GPU in a list's request, or nothing for "devices/-".
Async<std::string> ResolveDevices(const Call& call, std::string_view field, std::string_view text);

// The process in a workload's context id, and nothing for a hosted context's.
Result<std::optional<ProcessKey>> WorkloadIn(std::string_view context_id);

// The running context that a request names.
struct Target {
  ContextKey key;
  // The pool's or buffer's id, if the name has one.
  std::string id;
  std::shared_ptr<Session> session;
  Deadline deadline;
  Cleanup in_use;
  Cleanup viewers_turn;

  template <typename Answer, typename WireCall>
  Async<Answer> Ask(WireCall call) const {
    return session->Ask<Answer>(std::move(call), deadline);
  }
};

// Takes the arguments of ParseName.
Async<Target> OpenTarget(const Call& call, std::string_view field, std::string_view text,
                         std::string_view form);
// The same, for a call that no workload can allow.
Async<Target> OpenHostedTarget(const Call& call, std::string_view field, std::string_view text,
                               std::string_view form);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_CALL_H_
