#include "server/daemon/api/node_view.h"

#include <asio/ip/host_name.hpp>

#include "common/version.h"
#include "core/base/text_file.h"
#include "server/daemon/api/convert.h"
#include "server/daemon/api/convert_devices.h"

namespace gpukeeper {
namespace {

constexpr std::chrono::milliseconds kSnapshotLife{20};
// Each try starts a process, and nobody has asked for it.
constexpr std::chrono::minutes kPropertiesRetryPause{1};

// Whether CUDA's properties are to be expected of it.
bool HasProperties(const DeviceStatus& status) {
  return !status.error && !status.instance && status.mig_enabled != true;
}

}  // namespace

NodeView::NodeView(const Inventory& inventory, const Records& records, Sampler& sampler,
                   PropertyCache& properties, const ContextRegistry& contexts,
                   const std::string& node_name, const std::string& instance_id,
                   const std::string& default_allow)
    : inventory_(&inventory), records_(&records), sampler_(&sampler), properties_(&properties) {
  fixed_.set_version(kVersion);
  fixed_.set_kubernetes_name(node_name);
  fixed_.set_instance_id(instance_id);
  for (const std::string_view word : SplitText(default_allow, ",")) fixed_.add_default_allow(word);
  *fixed_.mutable_start_time() = ToProto(std::chrono::system_clock::now());
  v1::Quotas& quotas = *fixed_.mutable_quotas();
  quotas.set_contexts_per_device(contexts.options().max_per_device);
  quotas.set_pools_per_context(kMaxCreatedPoolsPerContext);
  quotas.set_buffers_per_context(kMaxBuffersPerContext);
  quotas.set_transfer_bytes(kMaxTransferBytes);
}

Async<std::map<std::string, Error>> NodeView::Refresh(std::string id, Deadline deadline) {
  GK_CO_TRY(co_await inventory_->Attached());
  const Deadline latest = Clock::now() + (deadline - Clock::now()) * 3 / 4;
  co_await sampler_->Refresh(id, deadline);
  std::vector<std::string> with_properties;
  for (const DeviceStatus* status : sampler_->Statuses()) {
    if ((id.empty() || id == status->id) && HasProperties(*status))
      with_properties.push_back(status->id);
  }
  std::map<std::string, Error> failures;
  for (const std::string& uuid : with_properties) {
    const Result<cuda::DeviceProperties> read = co_await properties_->Get(uuid, latest);
    if (!read) failures[uuid] = read.error();
  }
  // An empty list must not stand for a driver that has just failed.
  GK_CO_TRY(inventory_->attachment());
  co_return failures;
}

v1::Node NodeView::Node() const {
  v1::Node node = fixed_;
  node.set_hostname(asio::ip::host_name());
  node.set_simulated(inventory_->simulated());
  if (const Result<> storage = records_->status(); !storage)
    *node.mutable_storage_error() = ToProto(storage.error());
  const Result<Inventory::Attachment>& attachment = inventory_->attachment();
  if (!attachment) {
    *node.mutable_error() = ToProto(attachment.error());
    return node;
  }
  const nvml::DriverInfo& driver = attachment->driver;
  node.set_driver_version(driver.version);
  node.set_device_count(driver.device_count);
  if (driver.cuda_version) node.set_cuda_version(FormatCudaVersion(*driver.cuda_version));
  return node;
}

v1::Device NodeView::Device(const DeviceStatus& status) const {
  return ToProto(status, sampler_->Statuses(),
                 status.mig_enabled == true ? nullptr : properties_->Peek(status.id));
}

std::shared_ptr<const v1::WatchDevicesResponse> NodeView::Snapshot() {
  if (snapshot_ && snapshot_->sequence() == sampler_->sequence() &&
      Clock::now() < snapshot_made_ + kSnapshotLife)
    return snapshot_;
  auto snapshot = std::make_shared<v1::WatchDevicesResponse>();
  snapshot->set_instance_id(instance_id());
  snapshot->set_sequence(sampler_->sequence());
  *snapshot->mutable_time() = ToProto(std::chrono::system_clock::now());
  *snapshot->mutable_node() = Node();
  for (const DeviceStatus* status : sampler_->Statuses()) {
    *snapshot->add_devices() = Device(*status);
    if (HasProperties(*status) && properties_->Peek(status->id) == nullptr)
      properties_->ReadAfter(kPropertiesRetryPause);
  }
  snapshot_made_ = Clock::now();
  return snapshot_ = std::move(snapshot);
}

}  // namespace gpukeeper
