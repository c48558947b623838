#include "server/agent/workload_executor.h"

#include "server/agent/hooks/accounts.h"
#include "server/agent/hooks/allocation_wait.h"
#include "server/agent/hooks/barrier.h"
#include "server/agent/hooks/gate.h"
#include "server/agent/python.h"
#include "server/agent/quiet_thread.h"
#include "server/agent/workload_pools.h"

namespace gpukeeper::agent {
namespace {

std::string LocationOf(const wire::CallUnion& any) {
  if (const auto* call = any.AsAdviseBuffer()) return call->location;
  if (const auto* call = any.AsPrefetchBuffer()) return call->location;
  return "";
}

}  // namespace

void WorkloadExecutor::set_permissions(Permissions permissions) {
  permissions_ = std::move(permissions);
  Accounts::Get().may_give = permissions_.granted.contains(Permission::kSuspend) ||
                             permissions_.granted.contains(Permission::kReclaim);
}

Answer WorkloadExecutor::Run(const wire::RequestT& request) {
  const wire::CallUnion& any = request.call;
  GK_TRY(CheckAllowed(any));
  if (any.AsEndSuspend()) {
    suspension_.End();
    return wire::ToAnswer();
  }
  suspension_.EndIfSealed();
  if (any.AsReleaseSpare()) {
    if (suspension_.under_way()) ReleaseSpareMemory();
    return wire::ToAnswer();
  }
  if (any.AsDescribeActivity()) return wire::ToAnswer(ReadActivity());
  // A daemon that has lost its state may ask, and this thread passes the barrier.
  if (suspension_.under_way() && !any.AsPrepareSuspend())
    return Fail(Reason::kSuspended, "The process is suspended. Resume it first.");
  if (IsWaitingForRoom()) {
    if (!any.AsDescribeWorkload()) return FailWithWaitForRoom();
    last_description_.activity = ReadActivity();
    return wire::ToAnswer(last_description_);
  }
  GK_TRY(LoadDriver());
  if (any.AsDescribeWorkload()) {
    GK_ASSIGN(last_description_, Describe());
    return wire::ToAnswer(last_description_);
  }
  GK_ASSIGN(const std::vector<ActiveDevice> active, FindActive(request.device));
  if (const auto* call = any.AsReclaim()) {
    GK_ASSIGN(const std::vector<ActiveDevice> all, FindActive(""));
    const Cleanup room = MakeRoomToReclaim();
    return wire::ToAnswer(reclaimer_.Run(
        {active, all, call->dry_run, permissions_.granted.contains(Permission::kSynchronize)},
        wire::DeadlineFromWire(request.deadline_ns)));
  }
  if (request.device.empty())
    return Fail(Reason::kUnsupported,
                "The agent is too old to know this call. Restart the process.");
  if (const auto* call = any.AsPrepareSuspend())
    return Answered(PrepareSuspend(request.device, *call));
  return RunOn(*active[0].device, any);
}

Result<> WorkloadExecutor::LoadDriver() {
  if (devices_) return {};
  GK_ASSIGN(driver_, cuda::Driver::Load(
                         {.on_cleanup_error = [](const Error& error) { Log(error.message); }}));
  GK_TRY(cuda::RelaxCaptureMode(*driver_));
  GK_ASSIGN(devices_, cuda::Devices::Open(*driver_));
  return {};
}

Result<> WorkloadExecutor::CheckAllowed(const wire::CallUnion& any) const {
  if (any.AsSynchronize()) return Require(permissions_, Permission::kSynchronize);
  if (any.AsSetLimits()) return Require(permissions_, Permission::kLimits);
  if (any.AsPrepareSuspend()) return Require(permissions_, Permission::kSuspend);
  if (any.AsHold() || any.AsCheckpoint() || any.AsPrepare() || any.AsAddPool() ||
      any.AsDeletePool() || any.AsAddBuffer() || any.AsDeleteBuffer() || any.AsReadBuffer() ||
      any.AsWriteBuffer() || any.AsProbe()) {
    return FailWithWorkloadsOwn();
  }
  return {};
}

Result<std::vector<ActiveDevice>> WorkloadExecutor::FindActive(const std::string& uuid) const {
  std::vector<ActiveDevice> active;
  std::optional<Error> failure;
  for (int ordinal = 0; ordinal < devices_->count(); ++ordinal) {
    GK_ASSIGN(cuda::Device * device, devices_->Get(ordinal));
    const Result<bool> has_context = cuda::IsPrimaryContextActive(*device);
    if (has_context == false) continue;
    // A failing GPU must not hide its neighbours.
    auto properties = has_context.and_then([&](bool) { return device->Properties(); });
    if (!properties) {
      failure = properties.error();
    } else if (uuid.empty() || uuid == properties->uuid) {
      active.push_back({device, *std::move(properties)});
    }
  }
  if (active.empty() && failure) return std::unexpected(*failure);
  if (active.empty() && !uuid.empty())
    return Fail(Reason::kNotFound, "The process has no primary context on the GPU {}.",
                Quoted(uuid));
  return active;
}

Result<WorkloadInfo> WorkloadExecutor::Describe() const {
  WorkloadInfo info{
      .has_unseen_caches = HasPython() || !Registry::Get().List<ReleaseCallback>().empty(),
      .activity = ReadActivity()};
  GK_ASSIGN(const std::vector<ActiveDevice> active, FindActive(""));
  for (const auto& [device, properties] : active) {
    WorkloadContext& context = info.contexts.emplace_back(properties);
    if (!properties.supports_pools) continue;
    const WorkloadPools pools(*device);
    // Nothing keeps the workload from destroying any other pool, so polling leaves those alone.
    const Result<std::vector<PoolInfo>> known = pools.table.ListKnown();
    if (!known) {
      if (active.size() == 1) return std::unexpected(known.error());
      info.contexts.pop_back();
      continue;
    }
    for (const PoolInfo& pool : *known) context.cached_bytes += pool.usage.cached_bytes();
    info.has_unseen_caches |= std::ranges::none_of(*known, &PoolInfo::current);
  }
  return info;
}

Result<> WorkloadExecutor::PrepareSuspend(const std::string& gpu,
                                          const wire::PrepareSuspendT& call) {
  if (call.dry_run) return CheckSuspendable(*driver_, call.bytes);
  return suspension_.Prepare(*driver_, {gpu, call.bytes, /*has_barrier=*/true},
                             std::chrono::milliseconds(call.timeout_ms));
}

void WorkloadExecutor::Undo(const wire::RequestT& request) {
  const wire::PrepareSuspendT* call = request.call.AsPrepareSuspend();
  if (call != nullptr && !call->dry_run) suspension_.End();
}

Answer WorkloadExecutor::RunOn(const cuda::Device& device, const wire::CallUnion& any) {
  if (IsPoolCall(any)) {
    Answer answer = RunOnPools(WorkloadPools(device).table, any);
    // No value in a pool call is invalid, so it is the handle.
    if (answer || answer.error().reason != Reason::kInvalidArgument) return answer;
    return Fail(Reason::kNotFound, "The workload has destroyed the pool.");
  }
  // Naming another GPU could make the driver set it up in this process.
  if (const std::string location = LocationOf(any); !location.empty() && location != kHostLocation)
    GK_TRY(FindActive(location));
  GK_ASSIGN(const cuda::PrimaryContext context, cuda::ShareActivePrimaryContext(device));
  const WorkloadBuffers& source = buffers_.try_emplace(device.ordinal(), device).first->second;
  return RunInContext(Buffers(*devices_, context, source), any);
}

}  // namespace gpukeeper::agent
