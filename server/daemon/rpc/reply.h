#ifndef GPUKEEPER_SERVER_DAEMON_RPC_REPLY_H_
#define GPUKEEPER_SERVER_DAEMON_RPC_REPLY_H_

#include <atomic>
#include <memory>
#include <string_view>

#include "google/protobuf/message.h"
#include "grpc/event_engine/event_engine.h"
#include "grpcpp/support/server_callback.h"
#include "server/daemon/async/async.h"
#include "server/daemon/metrics/counters.h"

namespace gpukeeper {

// Finishes a unary call once, for whichever of the handler, the deadline and the caller comes
// first. It keeps itself alive until gRPC is done with it. Thread-safe.
class Reply final : public grpc::ServerUnaryReactor {
 public:
  // What the replies of one server share.
  struct Shared {
    Counters* counters;
    std::atomic<int> unsent = 0;
    std::shared_ptr<grpc_event_engine::experimental::EventEngine> threads =
        grpc_event_engine::experimental::GetDefaultEventEngine();
  };

  static std::shared_ptr<Reply> Create(google::protobuf::Message& response, std::string_view method,
                                       Shared& shared);
  Reply(google::protobuf::Message& response, std::string_view method, Shared& shared)
      : response_(&response), method_(method), shared_(&shared) {}

  bool sent() const { return sent_; }
  void Send(const Result<std::unique_ptr<google::protobuf::Message>>& result);

  void OnCancel() override;
  void OnDone() override;

 private:
  void End(const grpc::Status& status);
  void Write(const grpc::Status& status);

  google::protobuf::Message* response_;
  std::string_view method_;
  Shared* shared_;
  Clock::time_point began_ = Clock::now();
  std::atomic<bool> sent_ = false;
  std::shared_ptr<Reply> self_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_RPC_REPLY_H_
