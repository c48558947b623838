#include "server/daemon/api/convert.h"
#include "server/daemon/api/convert_processes.h"
#include "server/daemon/api/handlers.h"

namespace gpukeeper::handlers {
namespace {

Async<ContextKey> HostedKeyOf(const Call& call, std::string_view text) {
  GK_CO_ASSIGN(ResourceName name, ParseHostedName("name", text, kContextForm));
  co_return co_await ResolveKey(call, std::move(name));
}

Result<std::optional<std::chrono::nanoseconds>> IdleTimeoutOf(const v1::Context& context) {
  if (!context.has_idle_timeout()) return std::nullopt;
  const std::chrono::seconds seconds(context.idle_timeout().seconds());
  const std::chrono::nanoseconds nanoseconds(context.idle_timeout().nanos());
  GK_TRY(ContextRegistry::CheckIdleTimeout(std::chrono::duration<double>(seconds) + nanoseconds));
  return seconds + nanoseconds;
}

}  // namespace

Async<v1::Context> CreateContext(const Call& call, const v1::CreateContextRequest& request) {
  GK_CO_ASSIGN(ResourceName name, ParseName("parent", request.parent(), kDeviceForm));
  GK_CO_ASSIGN(name.context, NewId("context", request.context_id()));
  GK_CO_ASSIGN(const auto idle_timeout, IdleTimeoutOf(request.context()));
  GK_CO_ASSIGN(const ContextKey key, co_await ResolveKey(call, name));
  GK_CO_ASSIGN(const auto status, co_await call.contexts.Create(key, idle_timeout, call.deadline));
  co_return ToProto(status);
}

Async<v1::Context> GetContext(const Call& call, const v1::GetContextRequest& request) {
  GK_CO_ASSIGN(const ResourceName name, ParseName("name", request.name(), kContextForm));
  GK_CO_ASSIGN(const ContextKey key, co_await ResolveKey(call, name));
  GK_CO_ASSIGN(const std::optional<ProcessKey> process, WorkloadIn(key.id));
  if (process) {
    GK_CO_ASSIGN(const std::shared_ptr<Agent> agent,
                 co_await call.agents.Reach(*process, /*even_if_stopped=*/true));
    GK_CO_ASSIGN(const auto found, co_await call.processes.ListContexts(key.gpu, agent->key()));
    if (found.empty()) co_return FailWithNoContext(process->pid);
    co_return ToProto(found[0]);
  }
  GK_CO_ASSIGN(const auto context, call.contexts.Find(key));
  co_return ToProto(context->status());
}

Async<v1::ListContextsResponse> ListContexts(const Call& call,
                                             const v1::ListContextsRequest& request) {
  GK_CO_ASSIGN(const std::string gpu, co_await ResolveDevices(call, "parent", request.parent()));
  GK_CO_ASSIGN(const auto workloads, co_await call.processes.ListContexts(gpu));
  v1::ListContextsResponse response;
  for (const auto& context : call.contexts.List()) {
    if (gpu.empty() || context->key().gpu == gpu)
      *response.add_contexts() = ToProto(context->status());
  }
  for (const WorkloadContextStatus& context : workloads)
    *response.add_contexts() = ToProto(context);
  co_return response;
}

Async<v1::DeleteContextResponse> DeleteContext(const Call& call,
                                               const v1::DeleteContextRequest& request) {
  GK_CO_ASSIGN(const ContextKey key, co_await HostedKeyOf(call, request.name()));
  GK_CO_TRY(co_await call.contexts.Delete(key, call.deadline));
  co_return v1::DeleteContextResponse();
}

Async<v1::SynchronizeContextResponse> SynchronizeContext(
    const Call& call, const v1::SynchronizeContextRequest& request) {
  GK_CO_ASSIGN(const Target target,
               co_await OpenTarget(call, "name", request.name(), kContextForm));
  GK_CO_TRY(co_await target.Ask<void>(wire::SynchronizeT{}));
  co_return v1::SynchronizeContextResponse();
}

Async<v1::ResetContextResponse> ResetContext(const Call& call,
                                             const v1::ResetContextRequest& request) {
  GK_CO_ASSIGN(const ContextKey key, co_await HostedKeyOf(call, request.name()));
  GK_CO_ASSIGN(const auto status, co_await call.contexts.Reset(key, call.deadline));
  v1::ResetContextResponse response;
  *response.mutable_context() = ToProto(status);
  co_return response;
}

Async<v1::Limits> GetLimits(const Call& call, const v1::GetLimitsRequest& request) {
  GK_CO_ASSIGN(const Target target, co_await OpenTarget(call, "name", request.name(), kLimitsForm));
  GK_CO_ASSIGN(const cuda::Limits limits, co_await target.Ask<cuda::Limits>(wire::GetLimitsT{}));
  co_return ToProto(target.key, limits);
}

Async<v1::Limits> UpdateLimits(const Call& call, const v1::UpdateLimitsRequest& request) {
  GK_CO_ASSIGN(const Target target,
               co_await OpenTarget(call, "limits.name", request.limits().name(), kLimitsForm));
  GK_CO_ASSIGN(const cuda::Limits limits,
               co_await target.session->SetLimits(FromProto(request.limits()), call.deadline));
  co_return ToProto(target.key, limits);
}

}  // namespace gpukeeper::handlers
