#include "integrations/kubernetes/dra/slice_publisher.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "integrations/kubernetes/dra/names.h"
#include "integrations/kubernetes/dra/slice_devices.h"

namespace gpukeeper::kubernetes {
namespace {

// A restart of the daemon takes less, and withdraws nothing.
constexpr std::chrono::seconds kDaemonGrace{10};
constexpr std::chrono::seconds kInformerLag{2};
constexpr std::chrono::seconds kRetryPause{5};
// How often it finds out whether the feature gate has been turned on.
constexpr std::chrono::seconds kGateCheckPeriod{60};
constexpr size_t kMaxSliceDevices = 128;
constexpr double kMaxOvercommit = 100;

bool IsSharingDropped(const Json& slice) {
  return std::ranges::any_of(slice["spec"]["devices"].items(), [](const Json& device) {
    return !device["allowMultipleAllocations"].exists();
  });
}

}  // namespace

SlicePublisher::SlicePublisher(const KubeApi& api, const ClaimStore& claims, NvidiaSpecs specs,
                               Warnings& warnings, std::string node)
    : api_(&api),
      claims_(&claims),
      specs_(std::move(specs)),
      warnings_(&warnings),
      node_(std::move(node)),
      nodes_(api, "/api/v1/nodes?fieldSelector=metadata.name%3D" + KubeApi::Escape(node_)),
      slices_(api, std::format("{}?fieldSelector=spec.nodeName%3D{}", kSlicesPath,
                               KubeApi::Escape(node_))) {}

void SlicePublisher::Update(const absl::StatusOr<DaemonState>& state) {
  if (state.ok()) daemon_seen_ = Clock::now();
  if (!nodes_.ready() || !slices_.ready() ||
      (!state.ok() && Clock::now() < daemon_seen_ + kDaemonGrace))
    return;
  const Informer<Node>::Pointer node = nodes_.Find(node_);
  if (!node) {
    LOG_EVERY_N_SEC(WARNING, 60) << "The cluster has no node " << node_
                                 << ". Is --node_name right?";
    return;
  }
  if (!state.ok())
    warnings_->AboutNode("GpusWithdrawn",
                         std::format("No GPU is offered to claims. {}", state.status().message()));
  const std::string devices = state.ok() && !HasRival(*node) ? ListDevices(*node, *state) : "";
  const Clock::duration age = Clock::now() - write_time_;
  const bool is_current = devices == written_devices_ && (age < kInformerLag || IsIntact()) &&
                          (age < kGateCheckPeriod || !lacks_sharing_);
  if (is_current || Clock::now() < next_write_) return;
  if (const absl::Status written = Write(*node, devices); !written.ok()) {
    next_write_ = Clock::now() + kRetryPause;
    warnings_->AboutNode(
        "SliceNotPublished",
        std::format(
            "Cannot publish the node's GPUs. {}{}", written.message(),
            absl::IsNotFound(written) ? ". The DRA driver needs Kubernetes 1.34 or later." : ""));
  }
}

std::string SlicePublisher::ListDevices(const Node& node, const DaemonState& state) {
  const std::vector<ClaimStore::Pointer> claims = claims_->All();
  const double overcommit = OvercommitOf(node);
  const std::map<std::string, Capacity> before = std::exchange(capacities_, {});
  std::vector<std::string> devices = PlaceholdersFor(node.kubelet_version);
  const size_t placeholders = devices.size();
  for (const v1::Device& device : state.devices.devices()) {
    if (!IsOffered(device) || devices.size() == kMaxSliceDevices) continue;
    if (const std::string name = NvidiaDeviceOf(device.uuid(), claims_->cdi()); !specs_.Has(name)) {
      warnings_->AboutNode("CdiDeviceMissing",
                           std::format("A GPU is not offered to claims, since the node has no CDI "
                                       "device {}. Run `nvidia-ctk cdi "
                                       "generate --output=/var/run/cdi/nvidia.yaml` there.",
                                       name));
      continue;
    }
    const uint64_t read = state.CapacityOf(device, claims);
    Capacity& capacity = capacities_[device.uuid()] = {read, read};
    // Memory and leases are not read at one instant, so it moves only as far as two readings agree.
    if (const auto last = before.find(device.uuid()); last != before.end())
      capacity.published_bytes =
          std::clamp(last->second.published_bytes, std::min(read, last->second.last_read_bytes),
                     std::max(read, last->second.last_read_bytes));
    if (capacity.published_bytes > 0)
      devices.push_back(SliceDeviceOf(device, capacity.published_bytes, overcommit));
  }
  return devices.size() == placeholders ? "" : absl::StrJoin(devices, ", ");
}

bool SlicePublisher::HasRival(const Node& node) const {
  std::string rival =
      node.plugin_resource.empty() ? "" : "a device plugin, as " + node.plugin_resource;
  for (const auto& slice : slices_.All()) {
    if (slice->driver == kNvidiaDraDriver) rival = "the DRA driver " + slice->driver;
  }
  if (!rival.empty())
    warnings_->AboutNode("GpusOwnedByAnother",
                         std::format("gpukeeper offers no GPU to claims, since they are handed out "
                                     "by {}. Turn that off on this node.",
                                     rival));
  return !rival.empty();
}

double SlicePublisher::OvercommitOf(const Node& node) const {
  double factor = 1;
  if (node.overcommit.empty() ||
      (absl::SimpleAtod(node.overcommit, &factor) && factor >= 1 && factor <= kMaxOvercommit))
    return factor;
  warnings_->AboutNode(
      "BadOvercommit",
      std::format("The label {} is '{}' but must be a number from 1 to {}. It counts as 1.",
                  kOvercommitLabel, node.overcommit, kMaxOvercommit));
  return 1;
}

bool SlicePublisher::IsIntact() const {
  const Informer<ResourceSlice>::Pointer seen = slices_.Find(written_.key());
  return seen && seen->uid == written_.uid && seen->generation == written_.generation;
}

absl::Status SlicePublisher::Write(const Node& node, const std::string& devices) {
  // A node's name may be too long to add to.
  const std::string name = "gpukeeper-" + node.uid;
  // Those of an earlier node of this name.
  for (const auto& slice : slices_.All()) {
    if (slice->driver == kDriverName && slice->name != name)
      api_->Delete(std::format("{}/{}", kSlicesPath, KubeApi::Escape(slice->name))).IgnoreError();
  }
  const std::string path = std::format("{}/{}", kSlicesPath, name);
  const absl::StatusOr<Json> stored = api_->Get(path);
  if (!stored.ok() && !absl::IsNotFound(stored.status())) return stored.status();
  const int64_t generation =
      stored.ok() ? (*stored)["spec"]["pool"]["generation"].integer().value_or(0) : 0;
  const std::string body = std::format(
      R"({{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {{"name": {0}, "resourceVersion": {1}, )"
      R"("ownerReferences": [{{"apiVersion": "v1", "kind": "Node", "name": {2}, "uid": {3}, "controller": true}}]}}, )"
      R"("spec": {{"driver": "{4}", "nodeName": {2}, "pool": {{"name": {2}, "generation": {5}, "resourceSliceCount": 1}}, "devices": [{6}]}}}})",
      JsonString(name),
      JsonString(stored.ok() ? (*stored)["metadata"]["resourceVersion"].text() : ""),
      JsonString(node.name), JsonString(node.uid), kDriverName,
      generation + (stored.ok() && devices == written_devices_ ? 0 : 1), devices);
  ABSL_ASSIGN_OR_RETURN(const Json slice,
                        stored.ok() ? api_->Put(path, body) : api_->Post(kSlicesPath, body));
  written_devices_ = devices;
  written_ = ResourceSlice::From(slice);
  lacks_sharing_ = IsSharingDropped(slice);
  write_time_ = Clock::now();
  if (lacks_sharing_)
    warnings_->AboutNode(
        "ConsumableCapacityOff",
        "Each claim gets a whole GPU, because the feature gate DRAConsumableCapacity is off. "
        "Turn it on in kube-apiserver, kube-scheduler and the kubelet.");
  return absl::OkStatus();
}

}  // namespace gpukeeper::kubernetes
