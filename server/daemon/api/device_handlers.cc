#include <asio/ip/host_name.hpp>

#include "common/version.h"
#include "server/daemon/api/convert.h"
#include "server/daemon/api/handlers.h"

namespace gpukeeper::handlers {
namespace {

// A reading that the GPU does not support is just absent.
template <typename T>
Result<std::optional<T>> IfSupported(Result<T> reading) {
  if (!reading && reading.error().reason == Reason::kUnsupported) return std::nullopt;
  return reading;
}

// Fills in `device` up to the first failure.
Async<> ReadDevice(const Backend& backend, Gpu& gpu, v1::Device& device) {
  GK_CO_ASSIGN(const nvml::Identity identity, co_await gpu.Identify());
  device.set_name(FormatName(kDeviceForm, {identity.uuid}));
  device.set_uuid(identity.uuid);
  device.set_model(identity.model);
  device.set_pci_address(identity.pci_address);
  GK_CO_ASSIGN(const auto mode, IfSupported(co_await gpu.ReadComputeMode()));
  if (mode) device.set_compute_mode(ToProto(*mode));
  GK_CO_ASSIGN(const auto memory, IfSupported(co_await gpu.ReadMemory()));
  if (memory) device.set_total_bytes(memory->total_bytes);
  GK_CO_ASSIGN(const cuda::DeviceProperties properties,
               co_await backend.properties.Get(identity.uuid));
  *device.mutable_properties() = ToProto(properties);
  co_return Result<>();
}

Async<v1::Device> Describe(Backend backend, std::shared_ptr<Gpu> gpu) {
  v1::Device device;
  device.set_name(FormatName(kDeviceForm, {std::to_string(gpu->index())}));
  device.set_index(gpu->index());
  const Result<> read = co_await ReadDevice(backend, *gpu, device);
  if (!read) *device.mutable_error() = ToProto(read.error());
  co_return device;
}

Async<std::shared_ptr<Gpu>> FindGpu(const Call& call, std::string_view text) {
  GK_CO_ASSIGN(const ResourceName name, ParseName("name", text, kDeviceForm));
  co_return co_await call.inventory.Find(name.root);
}

}  // namespace

Async<v1::Node> GetNode(const Call& call, const v1::GetNodeRequest& /*request*/) {
  v1::Node node;
  node.set_hostname(asio::ip::host_name());
  node.set_version(kVersion);
  v1::Quotas& quotas = *node.mutable_quotas();
  quotas.set_contexts_per_device(call.contexts.options().max_per_device);
  quotas.set_pools_per_context(kMaxCreatedPoolsPerContext);
  quotas.set_buffers_per_context(kMaxBuffersPerContext);
  quotas.set_transfer_bytes(kMaxTransferBytes);

  const Result<Inventory::Attachment> attachment = co_await call.inventory.Attached();
  node.set_simulated(call.inventory.simulated());
  if (!attachment) {
    *node.mutable_error() = ToProto(attachment.error());
    co_return node;
  }
  const nvml::DriverInfo& driver = attachment->driver;
  node.set_driver_version(driver.version);
  node.set_device_count(driver.device_count);
  if (driver.cuda_version) node.set_cuda_version(FormatCudaVersion(*driver.cuda_version));
  co_return node;
}

Async<v1::ListDevicesResponse> ListDevices(const Call& call,
                                           const v1::ListDevicesRequest& /*request*/) {
  GK_CO_ASSIGN(const Inventory::Attachment attachment, co_await call.inventory.Attached());
  // All at once, so that several silent GPUs cost one wait.
  std::vector<Promise<v1::Device>> devices;
  devices.reserve(attachment.gpus.size());
  for (const std::shared_ptr<Gpu>& gpu : attachment.gpus) {
    devices.push_back(Spawn(call.loop, [call, gpu] { return Describe(call, gpu); }));
  }
  v1::ListDevicesResponse response;
  for (const Promise<v1::Device>& device : devices) {
    GK_CO_ASSIGN(*response.add_devices(), co_await device.Wait(call.deadline));
  }
  co_return response;
}

Async<v1::Device> GetDevice(const Call& call, const v1::GetDeviceRequest& request) {
  GK_CO_ASSIGN(std::shared_ptr<Gpu> gpu, co_await FindGpu(call, request.name()));
  co_return co_await Describe(call, std::move(gpu));
}

Async<v1::MemoryInfo> GetMemoryInfo(const Call& call, const v1::GetMemoryInfoRequest& request) {
  GK_CO_ASSIGN(const std::shared_ptr<Gpu> gpu, co_await FindGpu(call, request.name()));
  GK_CO_ASSIGN(const nvml::Identity identity, co_await gpu->Identify());
  GK_CO_ASSIGN(const auto memory, IfSupported(co_await gpu->ReadMemory()));
  v1::MemoryInfo info;
  if (memory) {
    info = ToProto(*memory);
    info.set_available_bytes(call.admission.AvailableBytes(identity.uuid, memory->free_bytes));
  }
  info.set_name(FormatName(kDeviceForm, {identity.uuid}));
  co_return info;
}

}  // namespace gpukeeper::handlers
