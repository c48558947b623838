#include "server/daemon/api/rpc/router.h"

#include <ranges>

#include "absl/log/check.h"
#include "core/base/bytes.h"
#include "gpukeeper/v1/options.pb.h"

namespace gpukeeper {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::MethodDescriptor;

// Null if no service of the request's file takes it.
const MethodDescriptor* FindRpc(const Descriptor& request) {
  for (int i = 0; i < request.file()->service_count(); ++i) {
    const google::protobuf::ServiceDescriptor& service = *request.file()->service(i);
    for (int j = 0; j < service.method_count(); ++j) {
      if (service.method(j)->input_type() == &request) return service.method(j);
    }
  }
  return nullptr;
}

v1::Role DeclaredRole(const MethodDescriptor& rpc) {
  return rpc.options().GetExtension(v1::required_role);
}

// A parsed request can take fifty times its size on the wire, so only one with data may be large.
size_t MaxRequestBytes(const Descriptor& request) {
  for (int i = 0; i < request.field_count(); ++i) {
    if (request.field(i)->type() == google::protobuf::FieldDescriptor::TYPE_BYTES) return 4 * kMiB;
  }
  return 8 * kKiB;
}

}  // namespace

Method& Router::MethodOf(const Method::Request& request_prototype) {
  const Descriptor& request = *request_prototype.GetDescriptor();
  const MethodDescriptor* rpc = FindRpc(request);
  CHECK(rpc != nullptr) << "No RPC takes " << request.name();
  Method& method = methods_[rpc];
  method.service = rpc->service()->full_name();
  method.name = std::format("{}/{}", rpc->service()->name(), rpc->name());
  method.path = std::format("/{}/{}", method.service, rpc->name());
  if (DeclaredRole(*rpc) == v1::VIEWER) method.required_role = Role::kViewer;
  if (DeclaredRole(*rpc) == v1::USER) method.required_role = Role::kUser;
  if (DeclaredRole(*rpc) == v1::SCHEDULER) method.required_role = Role::kScheduler;
  method.is_change = request.FindFieldByName("reason") != nullptr;
  method.max_request_bytes = MaxRequestBytes(request);
  method.request_prototype = &request_prototype;
  return method;
}

Result<> Router::CheckComplete() const {
  for (const MethodDescriptor* known : methods_ | std::views::keys) {
    for (int i = 0; i < known->service()->method_count(); ++i) {
      const MethodDescriptor* rpc = known->service()->method(i);
      if (!methods_.contains(rpc) || DeclaredRole(*rpc) == v1::ROLE_UNSPECIFIED)
        return Fail(Reason::kInternal, "{} needs a handler and a required_role.", rpc->full_name());
    }
  }
  return {};
}

}  // namespace gpukeeper
