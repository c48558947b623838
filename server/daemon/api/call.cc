#include "server/daemon/api/call.h"

#include "absl/strings/strip.h"

namespace gpukeeper {
namespace {

const WorkloadContext* FindContext(const WorkloadInfo& workload, const std::string& gpu) {
  const auto found = std::ranges::find_if(workload.contexts, [&](const WorkloadContext& context) {
    return context.device.uuid == gpu;
  });
  return found == workload.contexts.end() ? nullptr : &*found;
}

Async<> OpenWorkload(const Call& call, ProcessKey process, Target& target) {
  GK_CO_ASSIGN(const std::shared_ptr<Agent> agent, co_await call.agents.Reach(process));
  // The agent looks for the context again at each call.
  if (!FindContext(agent->last_description(), target.key.gpu))
    GK_CO_TRY(co_await agent->Describe(Agent::kPatience));
  const WorkloadContext* context = FindContext(agent->last_description(), target.key.gpu);
  if (context == nullptr) co_return FailWithNoContext(process.pid);
  target.key.id = std::string(kWorkloadIdStart) + agent->key().Format();
  target.session =
      std::make_shared<Session>(call.admission, agent, ContextInfo{.device = context->device});
  co_return Result<>();
}

Async<> OpenHosted(const Call& call, Target& target) {
  GK_CO_ASSIGN(const std::shared_ptr<HostedContext> context, call.contexts.Find(target.key));
  if (!call.only_looks) target.in_use = context->Use(call.deadline);
  GK_CO_ASSIGN(target.session, co_await context->Open(call.deadline));
  co_return Result<>();
}

}  // namespace

Async<std::string> ResolveDevices(const Call& call, std::string_view field, std::string_view text) {
  GK_CO_ASSIGN(const ResourceName name, ParseName(field, text, kDeviceForm));
  if (name.root == "-") co_return "";
  co_return co_await call.inventory.FindUuid(name.root);
}

Result<std::optional<ProcessKey>> WorkloadIn(std::string_view context_id) {
  if (!absl::ConsumePrefix(&context_id, kWorkloadIdStart)) return std::nullopt;
  return ProcessKey::Parse(context_id);
}

Result<ResourceName> ParseHostedName(std::string_view field, std::string_view text,
                                     std::string_view form) {
  GK_ASSIGN(ResourceName name, ParseName(field, text, form));
  if (name.context.starts_with(kWorkloadIdStart)) return FailWithWorkloadsOwn();
  return name;
}

Async<ContextKey> ResolveKey(const Call& call, ResourceName name) {
  GK_CO_ASSIGN(std::string gpu, co_await call.inventory.FindUuid(name.root));
  co_return ContextKey{std::move(gpu), std::move(name.context)};
}

Async<Target> OpenTarget(const Call& call, std::string_view field, std::string_view text,
                         std::string_view form) {
  GK_CO_ASSIGN(const ResourceName name, ParseName(field, text, form));
  Target target{.id = name.id, .deadline = call.deadline};
  GK_CO_ASSIGN(target.key, co_await ResolveKey(call, name));
  GK_CO_ASSIGN(const std::optional<ProcessKey> process, WorkloadIn(name.context));
  if (process) {
    GK_CO_TRY(co_await OpenWorkload(call, *process, target));
  } else {
    GK_CO_TRY(co_await OpenHosted(call, target));
  }
  if (call.only_looks) {
    GK_CO_ASSIGN(target.viewers_turn,
                 co_await target.session->peer().TakeViewersTurn(call.deadline));
  }
  co_return std::move(target);
}

Async<Target> OpenHostedTarget(const Call& call, std::string_view field, std::string_view text,
                               std::string_view form) {
  GK_CO_TRY(ParseHostedName(field, text, form));
  co_return co_await OpenTarget(call, field, text, form);
}

}  // namespace gpukeeper
