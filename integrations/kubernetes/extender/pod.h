#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_POD_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_POD_H_

#include <string>
#include <vector>

#include "gpukeeper/fit.h"
#include "integrations/kubernetes/api/json.h"

namespace gpukeeper::kubernetes {

inline constexpr const char* kDevicesAnnotation = "gpukeeper/devices";
inline constexpr const char* kRoomSeenAnnotation = "gpukeeper/room-seen";

// What a pod asks for.
struct PodRequest {
  Demand demand;
  bool spreads = false;
  uint64_t limit_bytes = 0;
};

// What the extender needs to know of a pod.
struct Pod {
  static Pod From(const Json& json);
  const std::string& key() const { return uid; }

  // In the API.
  std::string path() const;
  // "namespace/name".
  std::string title() const { return name_space + "/" + name; }
  // Whether it has a request that is well formed.
  bool asks() const { return request.ok() && request->demand.size_bytes > 0; }
  bool waits() const { return node.empty() && !has_ended && !is_deleted; }
  bool RunsOn(const std::string& node_name) const { return node == node_name && !has_ended; }

  std::string uid;
  std::string name_space;
  std::string name;
  // In RFC 3339 and UTC, so it sorts by time.
  std::string create_time;
  // Empty until it is bound.
  std::string node;
  bool has_ended = false;
  // It may still run for its grace period.
  bool is_deleted = false;
  // Whether every container that is given GPUs will say so to the daemon before it allocates.
  bool has_agent = false;
  // For 0 bytes if it has no annotation. Until it is bound, also an error if it would run wrongly.
  absl::StatusOr<PodRequest> request;
  // The UUIDs that it was bound with.
  std::vector<std::string> devices;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_POD_H_
