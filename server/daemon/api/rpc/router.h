#ifndef GPUKEEPER_SERVER_DAEMON_API_RPC_ROUTER_H_
#define GPUKEEPER_SERVER_DAEMON_API_RPC_ROUTER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "google/protobuf/message.h"
#include "server/daemon/api/access/policy.h"
#include "server/daemon/api/rpc/stream_writer.h"
#include "server/daemon/runtime/async.h"
#include "server/daemon/store/record_types.h"

namespace gpukeeper {

// What a handler knows of its call, besides the request.
struct Call {
  Deadline deadline;
  // Whether a viewer may call the method. Such calls keep no context alive.
  bool only_looks;
  Owner caller;
  // Whether the caller has the role user, and so may act only on what it owns.
  bool is_user = false;
};

// One RPC: what its proto declares, and the code that answers it.
struct Method {
  using Request = google::protobuf::Message;
  using Response = std::unique_ptr<google::protobuf::Message>;
  using ShortcutAnswer = std::move_only_function<void(Response)>;

  // "gpukeeper.v1.DeviceService", "DeviceService/GetNode" and the HTTP/2 path.
  std::string service;
  std::string name;
  std::string path;
  Role required_role = Role::kAdmin;
  // A method changes something if its request has a `reason`.
  bool is_change = false;
  size_t max_request_bytes = 0;
  const Request* request_prototype = nullptr;

  // One of these two is set. It runs on the loop.
  std::function<Async<Response>(const Call&, const Request&)> unary;
  std::function<Async<>(const Call&, const Request&, StreamWriter&)> stream;
  // If set, it is tried first, on gRPC's thread. It answers null to leave the call to `unary`.
  std::function<void(const Request&, ShortcutAnswer)> shortcut;
};

// The table of RPCs. A handler is matched to its RPC by the type of its request, and the rest comes
// from the protos. It must not change once a server uses it.
class Router {
 public:
  // Each of `handlers` is a const member function of `self`, of which the router keeps a copy.
  template <typename Self, typename... Handlers>
  void Add(Self self, Handlers... handlers) {
    const auto kept = std::make_shared<const Self>(std::move(self));
    (Bind(kept, handlers), ...);
  }

  Method& MethodOf(const Method::Request& request_prototype);
  // Fails if an RPC of one of the services has no handler, or declares no role.
  Result<> CheckComplete() const;
  const auto& methods() const { return methods_; }

 private:
  template <typename Self, typename Request, typename Response>
  void Bind(const std::shared_ptr<const Self>& self,
            Async<Response> (Self::*handler)(const Call&, const Request&) const) {
    MethodOf(Request::default_instance()).unary =
        [self, handler](const Call& call,
                        const Method::Request& request) -> Async<Method::Response> {
      Async<Response> work =
          (*self.*handler)(call, google::protobuf::DownCastMessage<Request>(request));
      GK_CO_ASSIGN(Response response, co_await std::move(work));
      co_return std::make_unique<Response>(std::move(response));
    };
  }

  template <typename Self, typename Request>
  void Bind(const std::shared_ptr<const Self>& self,
            Async<> (Self::*handler)(const Call&, const Request&, StreamWriter&) const) {
    MethodOf(Request::default_instance()).stream = [self, handler](const Call& call,
                                                                   const Method::Request& request,
                                                                   StreamWriter& writer) {
      return (*self.*handler)(call, google::protobuf::DownCastMessage<Request>(request), writer);
    };
  }

  std::map<const google::protobuf::MethodDescriptor*, Method> methods_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_RPC_ROUTER_H_
