#ifndef GPUKEEPER_SERVER_DAEMON_RPC_DISPATCHER_H_
#define GPUKEEPER_SERVER_DAEMON_RPC_DISPATCHER_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "google/protobuf/message.h"
#include "grpcpp/server_context.h"
#include "server/daemon/access/door.h"
#include "server/daemon/api/changes.h"
#include "server/daemon/rpc/reply.h"
#include "server/daemon/rpc/stream_call.h"
#include "server/daemon/rpc/work_limits.h"

namespace gpukeeper {

// Takes each call from gRPC's threads to the loop, once its caller's role allows it. The caller is
// answered by the deadline at the latest, while the handler runs to its end. Thread-safe. Each
// `method` must outlive it.
class Dispatcher {
 public:
  // Also for a call without a deadline. Not for streams.
  static constexpr std::chrono::seconds kLongestWait{60};

  Dispatcher(Backend backend, Door door) : backend_(backend), door_(std::move(door)) {}

  template <typename Request, typename Response>
  grpc::ServerUnaryReactor* Dispatch(std::string_view method, grpc::CallbackServerContext& context,
                                     const Request& request, Response& response,
                                     Async<Response> (*handler)(const Call&, const Request&)) {
    // The handler has its own request and response, since it may outlive gRPC's.
    return Start(method, context, request, response, ChangeRequest<Request>,
                 [this, request, handler](const Call& call) -> Async<AnyResponse> {
                   if constexpr (ChangeRequest<Request>) GK_CO_TRY(CheckReason(request.reason()));
                   const Cleanup tracked =
                       ChangeRequest<Request> ? Track(call, request) : Cleanup();
                   Result<Response> result = co_await handler(call, request);
                   if constexpr (ChangeRequest<Request>)
                     RecordChange(call, request,
                                  result.transform([](const Response& value) { return &value; }));
                   if (!result) co_return std::unexpected(std::move(result).error());
                   co_return std::make_unique<Response>(*std::move(result));
                 });
  }

  template <typename Response, typename Request>
  grpc::ServerWriteReactor<Response>* DispatchStream(
      std::string_view method, grpc::CallbackServerContext& context, const Request& request,
      Async<> (*handler)(const Call&, const Request&, Outlet&)) {
    const auto stream = std::make_shared<StreamReactor<Response>>(backend_.loop, Counting(method));
    StartStream(method, context, request, stream,
                [request, handler](const Call& call, Outlet& outlet) {
                  return handler(call, request, outlet);
                });
    return stream.get();
  }

  // For the loop's thread. Tells every stream's reader that the daemon is shutting down.
  void EndStreams();
  // For the loop's thread, once that has stopped.
  void RecordUnfinishedChanges();

 private:
  using AnyResponse = std::unique_ptr<google::protobuf::Message>;
  using Handler = std::move_only_function<Async<AnyResponse>(const Call&)>;
  using StreamHandler = std::move_only_function<Async<>(const Call&, Outlet&)>;

  grpc::ServerUnaryReactor* Start(std::string_view method, grpc::CallbackServerContext& context,
                                  const google::protobuf::Message& request,
                                  google::protobuf::Message& response, bool is_change,
                                  Handler handler);
  void StartStream(std::string_view method, grpc::CallbackServerContext& context,
                   const google::protobuf::Message& request, std::shared_ptr<StreamCall> stream,
                   StreamHandler handler);
  CertificateNames NamesOf(const grpc::CallbackServerContext& context) const;
  // The call counts against its limit while the result lives.
  Result<Cleanup> Admit(std::string_view method, const grpc::CallbackServerContext& context,
                        const google::protobuf::Message& request, const Visitor& visitor,
                        WorkLimits::Kind kind);
  // Ends the stream if the policy no longer allows it, now or while the result lives.
  Cleanup Guard(const Call& call, CertificateNames names, StreamCall& stream) const;
  // The change counts as unfinished while the result lives.
  Cleanup Track(const Call& call, const google::protobuf::Message& request);
  Call CallFor(std::string_view method, const grpc::CallbackServerContext& context) const;
  StreamCall::OnEnd Counting(std::string_view method) const;

  Backend backend_;
  Door door_;
  WorkLimits limits_;
  Reply::Shared replies_{&backend_.counters};
  // The loop's.
  Listeners streams_;
  Listeners changes_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_RPC_DISPATCHER_H_
