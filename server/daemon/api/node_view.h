#ifndef GPUKEEPER_SERVER_DAEMON_API_NODE_VIEW_H_
#define GPUKEEPER_SERVER_DAEMON_API_NODE_VIEW_H_

#include <memory>
#include <string>

#include "gpukeeper/v1/device_service.pb.h"
#include "server/daemon/gpu/property_cache.h"
#include "server/daemon/gpu/sampler.h"
#include "server/daemon/hosted/registry.h"

namespace gpukeeper {

// The node and its devices as the API shows them, from what is known now.
class NodeView {
 public:
  NodeView(const Inventory& inventory, const Records& records, Sampler& sampler,
           PropertyCache& properties, const ContextRegistry& contexts, const std::string& node_name,
           const std::string& instance_id, const std::string& default_allow);

  const std::string& instance_id() const { return fixed_.instance_id(); }
  // Reads one device anew, or all if `id` is empty. Returns, by UUID, why CUDA's properties of a
  // device could not be read.
  Async<std::map<std::string, Error>> Refresh(std::string id, Deadline deadline);

  v1::Node Node() const;
  v1::Device Device(const DeviceStatus& status) const;
  // Watchers that ask at about the same time share one.
  std::shared_ptr<const v1::WatchDevicesResponse> Snapshot();

 private:
  const Inventory* inventory_;
  const Records* records_;
  Sampler* sampler_;
  PropertyCache* properties_;
  v1::Node fixed_;
  std::shared_ptr<const v1::WatchDevicesResponse> snapshot_;
  Clock::time_point snapshot_made_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_NODE_VIEW_H_
