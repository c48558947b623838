#ifndef GPUKEEPER_SERVER_DAEMON_API_RPC_DISPATCHER_H_
#define GPUKEEPER_SERVER_DAEMON_API_RPC_DISPATCHER_H_

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "grpcpp/server_context.h"
#include "server/daemon/api/access/authorizer.h"
#include "server/daemon/api/rpc/change_recorder.h"
#include "server/daemon/api/rpc/reply.h"
#include "server/daemon/api/rpc/router.h"
#include "server/daemon/api/rpc/stream_call.h"
#include "server/daemon/runtime/low_priority.h"

namespace gpukeeper {

// Takes each call from gRPC's threads to its handler on the loop. It checks the caller's role and
// the request's size before it parses anything. The caller is answered by the deadline at the
// latest, while the handler runs to its end. Thread-safe.
class Dispatcher {
 public:
  // Also for a call without a deadline. Not for streams.
  static constexpr std::chrono::seconds kMaxWait{60};
  // Told gRPC's name for the peer of each call that a scheduler or an admin makes.
  using OnPrivilegedPeer = std::function<void(const std::string&)>;

  Dispatcher(Loop& loop, Authorizer authorizer, AuditLog& audit, Counters& counters,
             const ChangeRecorder& recorder, OnPrivilegedPeer on_privileged_peer)
      : loop_(&loop),
        authorizer_(std::move(authorizer)),
        audit_(&audit),
        recorder_(&recorder),
        on_privileged_peer_(std::move(on_privileged_peer)),
        replies_{&counters},
        reads_{LowPriorityQueue(loop), LowPriorityQueue(loop), LowPriorityQueue(loop),
               LowPriorityQueue(loop)} {}

  grpc::ServerUnaryReactor* StartUnary(const Method& method, grpc::CallbackServerContext& context,
                                       const grpc::ByteBuffer& request, grpc::ByteBuffer& response);
  grpc::ServerWriteReactor<grpc::ByteBuffer>* StartStream(const Method& method,
                                                          grpc::CallbackServerContext& context,
                                                          const grpc::ByteBuffer& request);

  // For the loop's thread. Tells every stream's reader that the daemon is shutting down.
  void EndStreams() { streams_.Notify(); }
  // For the loop's thread, once that has stopped.
  void RecordUnfinishedChanges() { changes_.Notify(); }

 private:
  struct AdmittedCall {
    const Method* method;
    Call call;
    std::unique_ptr<google::protobuf::Message> request;
    CertificateNames names;
    Role role;
    // Only for a stream or a change.
    Caller caller;
    Cleanup counted;
  };

  Result<std::unique_ptr<AdmittedCall>> Admit(const Method& method,
                                              const grpc::CallbackServerContext& context,
                                              const grpc::ByteBuffer& request);
  // The call counts against its limit while the result lives. Fails with kBusy.
  Result<Cleanup> Count(const AdmittedCall& admitted);
  void Schedule(std::unique_ptr<AdmittedCall> admitted, std::shared_ptr<Reply> reply);
  Async<> RunUnary(const AdmittedCall& admitted, std::shared_ptr<Reply> reply);
  asio::awaitable<void> RunChange(const AdmittedCall& admitted, Reply& reply);
  Async<> RunStream(const AdmittedCall& admitted, StreamCall& stream);
  // Ends the stream if the policy no longer allows it, now or while the result lives.
  Cleanup FollowPolicy(const AdmittedCall& admitted, StreamCall& stream) const;

  Loop* loop_;
  Authorizer authorizer_;
  AuditLog* audit_;
  const ChangeRecorder* recorder_;
  OnPrivilegedPeer on_privileged_peer_;
  Reply::Shared replies_;
  // Guards `running_`.
  std::mutex running_mutex_;
  // Calls under way, by role, user and kind, so that a flood of one leaves room for the others.
  std::map<std::tuple<Role, std::string, size_t>, int> running_;
  // By role. Changes and the daemon's own work go before these.
  std::array<LowPriorityQueue, kRoleNames.size()> reads_;
  // Only the loop uses these two.
  Listeners streams_;
  Listeners changes_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_RPC_DISPATCHER_H_
