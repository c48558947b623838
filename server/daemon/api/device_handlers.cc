#include "server/daemon/api/convert.h"
#include "server/daemon/api/convert_devices.h"
#include "server/daemon/api/handlers.h"
#include "server/daemon/api/memory_shortcut.h"
#include "server/daemon/api/node_view.h"

namespace gpukeeper::handlers {
namespace {

Async<std::shared_ptr<Gpu>> FindGpu(const Call& call, std::string_view text) {
  GK_CO_ASSIGN(const ResourceName name, ParseName("name", text, kDeviceForm));
  co_return co_await call.inventory.Find(name.root);
}

// One GPU or instance, or all for none.
Async<v1::ListDevicesResponse> Describe(const Call& call, std::shared_ptr<Gpu> only) {
  GK_CO_ASSIGN(const auto failures, co_await ReadDevices(call, only ? only->id() : ""));
  v1::ListDevicesResponse response;
  for (const DeviceStatus* status : call.sampler.Statuses()) {
    if (only && status->id != only->id()) continue;
    v1::Device& device = *response.add_devices() = call.view.Device(*status);
    if (!device.has_error() && failures.contains(status->id))
      *device.mutable_error() = ToProto(failures.at(status->id));
  }
  co_return response;
}

}  // namespace

Async<v1::Node> GetNode(const Call& call, const v1::GetNodeRequest& /*request*/) {
  std::ignore = co_await call.inventory.Attached();
  co_return call.view.Node();
}

Async<v1::ListDevicesResponse> ListDevices(const Call& call,
                                           const v1::ListDevicesRequest& /*request*/) {
  return Describe(call, nullptr);
}

Async<v1::Device> GetDevice(const Call& call, const v1::GetDeviceRequest& request) {
  GK_CO_ASSIGN(const std::shared_ptr<Gpu> gpu, co_await FindGpu(call, request.name()));
  GK_CO_ASSIGN(const v1::ListDevicesResponse found, co_await Describe(call, gpu));
  if (found.devices().empty())
    co_return Fail(Reason::kNotFound, "The device {} is gone.", gpu->id());
  co_return found.devices(0);
}

Async<v1::MemoryInfo> GetMemoryInfo(const Call& call, const v1::GetMemoryInfoRequest& request) {
  GK_CO_ASSIGN(const std::shared_ptr<Gpu> gpu, co_await FindGpu(call, request.name()));
  GK_CO_ASSIGN(const nvml::Identity identity, co_await gpu->Identify());
  GK_CO_ASSIGN(const auto reading, nvml::IfAvailable(co_await call.admission.ReadAvailable(gpu)));
  v1::MemoryInfo info;
  if (reading) {
    info = ToProto(reading->first, std::chrono::system_clock::now());
    info.set_available_bytes(reading->second);
  }
  info.set_name(FormatName(kDeviceForm, {identity.uuid}));
  call.shortcut.Open(request.name(), *gpu);
  co_return info;
}

Async<std::map<std::string, Error>> ReadDevices(const Call& call, std::string id) {
  GK_CO_TRY(co_await call.inventory.Attached());
  const Deadline latest = Clock::now() + (call.deadline - Clock::now()) * 3 / 4;
  co_await call.sampler.Refresh(id, call.deadline);
  std::vector<std::string> with_properties;
  for (const DeviceStatus* status : call.sampler.Statuses()) {
    if ((id.empty() || id == status->id) && NodeView::HasProperties(*status))
      with_properties.push_back(status->id);
  }
  std::map<std::string, Error> failures;
  for (const std::string& uuid : with_properties) {
    const Result<cuda::DeviceProperties> read = co_await call.properties.Get(uuid, latest);
    if (!read) failures[uuid] = read.error();
  }
  // An empty list must not stand for a driver that has just failed.
  GK_CO_TRY(call.inventory.attachment());
  co_return failures;
}

}  // namespace gpukeeper::handlers
