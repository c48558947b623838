#ifndef GPUKEEPER_SERVER_DAEMON_API_CONVERT_EVENTS_H_
#define GPUKEEPER_SERVER_DAEMON_API_CONVERT_EVENTS_H_

#include <set>
#include <span>

#include "gpukeeper/v1/event.pb.h"
#include "server/daemon/observe/event_log.h"

namespace gpukeeper {

// As convert.h, for events.

v1::Event ToProto(const NodeEvent& event);
StoredEvent ToStored(const NodeEvent& event, const std::string& instance_id);
Result<std::set<NodeEvent::Kind>> KindsFromProto(std::span<const int> kinds);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_CONVERT_EVENTS_H_
