#ifndef GPUKEEPER_SERVER_DAEMON_API_RPC_CHANGE_RECORDER_H_
#define GPUKEEPER_SERVER_DAEMON_API_RPC_CHANGE_RECORDER_H_

#include <string>
#include <string_view>

#include "google/protobuf/message.h"
#include "server/daemon/gpu/inventory.h"
#include "server/daemon/observe/audit.h"
#include "server/daemon/observe/event_log.h"

namespace gpukeeper {

// A change's `reason` ends up on terminals and in logs, so it must be short and free of control
// characters.
Result<> CheckReason(const google::protobuf::Message& request);

// What a request names, as it was given: a resource, a parent, or the resource in an update.
std::string TargetOf(const google::protobuf::Message& request);

// Enters each call that changes something in the history and the audit log.
class ChangeRecorder {
 public:
  ChangeRecorder(const Inventory& inventory, AuditLog& audit, EventLog& events)
      : inventory_(&inventory), audit_(&audit), events_(&events) {}

  // `outcome` is the call's response. A dry run is left out. The audit line is written at once,
  // and the event when the result is destroyed, so that a reply need not wait for it.
  Cleanup Record(const std::string& method, const Caller& caller,
                 const google::protobuf::Message& request,
                 const Result<const google::protobuf::Message*>& outcome) const;

 private:
  const Inventory* inventory_;
  AuditLog* audit_;
  EventLog* events_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_RPC_CHANGE_RECORDER_H_
