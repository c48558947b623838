#include "server/daemon/api/call.h"

namespace gpukeeper {

Async<ContextKey> ResolveKey(const Call& call, ResourceName name) {
  GK_CO_ASSIGN(std::string gpu, co_await call.inventory.FindUuid(name.device));
  co_return ContextKey{std::move(gpu), std::move(name.context)};
}

Async<Target> OpenTarget(const Call& call, std::string_view field, std::string_view text,
                         std::string_view form) {
  GK_CO_ASSIGN(const ResourceName name, ParseName(field, text, form));
  Target target{.id = name.id, .deadline = call.deadline};
  GK_CO_ASSIGN(target.key, co_await ResolveKey(call, name));
  GK_CO_ASSIGN(const std::shared_ptr<HostedContext> context, call.contexts.Find(target.key));
  if (!call.only_looks) target.in_use = context->Use(call.deadline);
  GK_CO_ASSIGN(target.session, co_await context->Open(call.deadline));
  co_return std::move(target);
}

}  // namespace gpukeeper
