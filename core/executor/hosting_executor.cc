#include "core/executor/hosting_executor.h"

#include "core/cuda/checkpoint.h"
#include "core/cuda/pool.h"
#include "core/executor/hold_maker.h"
#include "core/executor/probe.h"

namespace gpukeeper {
namespace {

Answer RunOn(OpenContext& open, const wire::CallUnion& any) {
  if (const auto* call = any.AsAddPool()) {
    GK_ASSIGN(const cuda::PoolSettings settings, wire::PoolSettingsFromWire(call->settings));
    return Answered(open.pools.Create(call->pool, call->max_size_bytes, settings));
  }
  if (const auto* call = any.AsDeletePool()) return Answered(open.pools.Delete(call->pool));

  if (any.AsProbe()) return Answered(RunProbe(open.stream));
  BufferTable& buffers = open.buffers;
  if (const auto* call = any.AsAddBuffer())
    return Answered(buffers.Create(
        call->buffer, {static_cast<BufferKind>(call->kind), call->size_bytes, call->pool}));
  if (const auto* call = any.AsReadBuffer())
    return Answered(buffers.Read(call->buffer, WireRange(*call)));
  if (const auto* call = any.AsWriteBuffer())
    return Answered(buffers.Write(call->buffer, call->offset, call->data));
  if (const auto* call = any.AsDeleteBuffer()) return Answered(buffers.Delete(call->buffer));

  return IsPoolCall(any) ? RunOnPools(open.pools, any) : RunInContext(buffers.view(), any);
}

Result<> TakeStep(const cuda::CheckpointTarget& target, cuda::CheckpointStep step,
                  std::chrono::milliseconds lock_timeout) {
  using enum cuda::CheckpointStep;
  switch (step) {
    case kState:
    case kGetReady:
      return {};
    case kLock:
      return target.Lock(lock_timeout);
    case kSuspend:
      return target.Suspend(lock_timeout);
    case kResume:
      return target.Resume();
    case kAbort:
      return target.Abort();
  }
  return Fail(Reason::kUnsupported, "The worker is too old to know this step.");
}

}  // namespace

Answer HostingExecutor::Run(const wire::RequestT& request) {
  if (request.call.AsReadProperties()) return Answered(ReadProperties());
  if (request.call.AsPrepare()) return Answered(Prepare(request.device));
  if (const auto* call = request.call.AsHold()) return Answered(Hold(request.device, call->bytes));
  if (const auto* call = request.call.AsCheckpoint()) return Answered(Checkpoint(*call));
  const auto found = contexts_.find(request.device);
  if (found != contexts_.end()) return RunOn(found->second, request.call);
  return Fail(Reason::kNotFound, "The process has no context on the GPU {}.",
              Quoted(request.device));
}

Result<std::vector<cuda::DeviceProperties>> HostingExecutor::ReadProperties() {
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

Result<ContextInfo> HostingExecutor::Prepare(const std::string& uuid) {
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

Result<> HostingExecutor::Hold(const std::string& uuid, uint64_t bytes) {
  GK_TRY(LoadDriver());
  GK_ASSIGN(const cuda::Device* device, devices_->FindByUuid(uuid));
  // The kernel names a MIG instance by its GPU, so the gate could not tell whose the hold is.
  return UpdateHold(*device, /*may_use_pieces=*/!uuid.starts_with("MIG-"), bytes);
}

Result<cuda::CheckpointState> HostingExecutor::Checkpoint(const wire::CheckpointT& call) {
  using enum cuda::CheckpointStep;
  const auto step = static_cast<cuda::CheckpointStep>(call.step);
  const bool is_way_back = step == kGetReady || step == kResume || step == kAbort;
  GK_ASSIGN(const auto driver, cuda::Driver::Load({.initialize = is_way_back}));
  const cuda::CheckpointTarget target(*driver, call.pid);
  GK_TRY(TakeStep(target, step, std::chrono::milliseconds(call.lock_timeout_ms)));
  return target.State();
}

Result<> HostingExecutor::LoadDriver() {
  if (devices_) return {};
  GK_ASSIGN(driver_, cuda::Driver::Load());
  GK_ASSIGN(devices_, cuda::Devices::Open(*driver_));
  return {};
}

}  // namespace gpukeeper
