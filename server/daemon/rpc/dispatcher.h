#ifndef GPUKEEPER_SERVER_DAEMON_RPC_DISPATCHER_H_
#define GPUKEEPER_SERVER_DAEMON_RPC_DISPATCHER_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "google/protobuf/message.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/server_callback.h"
#include "server/daemon/api/call.h"

namespace gpukeeper {

// Takes each call from gRPC's threads to the loop, once its caller's role allows it. The caller is
// answered by the deadline at the latest, while the handler runs to its end. Thread-safe.
class Dispatcher {
 public:
  // Also for a call without a deadline.
  static constexpr std::chrono::seconds kLongestWait{60};
  static constexpr int kMaxRunningCalls = 4096;

  Dispatcher(Backend backend, std::string admin_address)
      : backend_(backend), admin_address_(std::move(admin_address)) {}

  template <typename Request, typename Response>
  grpc::ServerUnaryReactor* Dispatch(std::string_view method, grpc::CallbackServerContext& context,
                                     const Request& request, Response& response,
                                     Async<Response> (*handler)(const Call&, const Request&)) {
    // The handler has its own request and response, since it may outlive gRPC's.
    return Start(method, context, response,
                 [request, handler](const Call& call) -> Async<AnyResponse> {
                   GK_CO_ASSIGN(Response result, co_await handler(call, request));
                   co_return std::make_unique<Response>(std::move(result));
                 });
  }

 private:
  using AnyResponse = std::unique_ptr<google::protobuf::Message>;
  using Handler = std::move_only_function<Async<AnyResponse>(const Call&)>;

  grpc::ServerUnaryReactor* Start(std::string_view method, grpc::CallbackServerContext& context,
                                  google::protobuf::Message& response, Handler handler);

  Backend backend_;
  std::string admin_address_;
  std::atomic<int> running_calls_ = 0;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_RPC_DISPATCHER_H_
