#include "core/executor/executor.h"

#include "core/cuda/pool.h"

namespace gpukeeper {

Result<std::vector<cuda::DeviceProperties>> Executor::ReadProperties() {
  GK_TRY(LoadDriver());
  std::vector<cuda::DeviceProperties> all;
  for (int ordinal = 0; ordinal < devices_->count(); ++ordinal) {
    auto properties = devices_->Get(ordinal).and_then(&cuda::Device::Properties);
    if (properties) {
      all.push_back(*std::move(properties));
    } else if (all.empty() && ordinal + 1 == devices_->count()) {
      return std::unexpected(properties.error());
    }
  }
  return all;
}

Result<ContextInfo> Executor::Prepare(const std::string& uuid) {
  GK_TRY(LoadDriver());
  GK_ASSIGN(cuda::Device * device, devices_->FindByUuid(uuid));
  GK_ASSIGN(const cuda::ContextRef context, cuda::PrepareDevice(*device));
  ContextInfo info;
  GK_ASSIGN(info.api_version, context.ApiVersion());
  GK_ASSIGN(info.device, device->Properties());
  GK_ASSIGN(cuda::Stream stream, cuda::CreateStream(context));
  contexts_.try_emplace(uuid, *devices_, *device, std::move(stream));
  return info;
}

Result<OpenContext*> Executor::Find(const std::string& uuid) {
  const auto found = contexts_.find(uuid);
  if (found != contexts_.end()) return &found->second;
  return Fail(Reason::kNotFound, "The process has no context on the GPU {}.", Quoted(uuid));
}

Result<> Executor::LoadDriver() {
  if (devices_) return {};
  GK_ASSIGN(driver_, cuda::Driver::Load());
  GK_ASSIGN(devices_, cuda::Devices::Open(*driver_));
  return {};
}

}  // namespace gpukeeper
