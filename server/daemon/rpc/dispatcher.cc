#include "server/daemon/rpc/dispatcher.h"

#include <asio/steady_timer.hpp>

#include "google/rpc/error_details.pb.h"
#include "google/rpc/status.pb.h"
#include "server/daemon/api/reasons.h"
#include "server/daemon/api/roles.h"

namespace gpukeeper {
namespace {

using google::protobuf::Message;

grpc::Status ToStatus(const Error& error) {
  const auto [reason, code] = Publicly(error.reason);
  google::rpc::ErrorInfo info;
  info.set_reason(reason);
  info.set_domain("gpukeeper");
  if (!error.driver_error.empty()) (*info.mutable_metadata())["driver_error"] = error.driver_error;
  google::rpc::Status details;
  details.set_code(std::to_underlying(code));
  details.set_message(error.message);
  std::ignore = details.add_details()->PackFrom(info);
  return {static_cast<grpc::StatusCode>(code), error.message, details.SerializeAsString()};
}

// The socket's file mode guards it. TCP is plaintext, on loopback.
Role RoleOf(const grpc::CallbackServerContext& context) {
  return context.peer().starts_with("unix:") ? Role::kAdmin : Role::kViewer;
}

Deadline DeadlineOf(const grpc::CallbackServerContext& context) {
  const Clock::duration left = context.deadline() - std::chrono::system_clock::now();
  return Clock::now() + std::min<Clock::duration>(left, Dispatcher::kLongestWait);
}

// Finishes a call once, for whichever of the handler, the deadline and the caller comes first.
// It keeps itself alive until gRPC is done with it.
class Reply final : public grpc::ServerUnaryReactor {
 public:
  static std::shared_ptr<Reply> Create(Message& response) {
    const auto reply = std::make_shared<Reply>(response);
    return reply->self_ = reply;
  }

  explicit Reply(Message& response) : response_(&response) {}

  bool sent() const { return sent_; }

  void Send(const Result<std::unique_ptr<Message>>& result) {
    if (sent_.exchange(true)) return;
    if (result) response_->GetReflection()->Swap(response_, result->get());
    Finish(result ? grpc::Status::OK : ToStatus(result.error()));
  }

  void OnCancel() override {
    if (!sent_.exchange(true)) Finish(grpc::Status::CANCELLED);
  }
  void OnDone() override { const std::shared_ptr<Reply> last = std::move(self_); }

 private:
  Message* response_;
  std::atomic<bool> sent_ = false;
  std::shared_ptr<Reply> self_;
};

}  // namespace

grpc::ServerUnaryReactor* Dispatcher::Start(std::string_view method,
                                            grpc::CallbackServerContext& context, Message& response,
                                            Handler handler) {
  const std::shared_ptr<Reply> reply = Reply::Create(response);
  Result<> allowed = Authorize(RoleOf(context), method, admin_address_);
  Cleanup running([this] { --running_calls_; });
  if (++running_calls_ > kMaxRunningCalls && allowed) {
    allowed = Fail(Reason::kBusy, "The daemon is already running {} calls. Try again later.",
                   kMaxRunningCalls);
  }
  if (!allowed) {
    reply->Send(std::unexpected(allowed.error()));
    return reply.get();
  }

  const Call call{backend_, DeadlineOf(context), RequiredRole(method) == Role::kViewer};
  Spawn(backend_.loop,
        [call, reply, handler = std::move(handler),
         running = std::move(running)]() mutable -> Async<> {
          asio::steady_timer timer(call.loop, call.deadline);
          timer.async_wait([reply](std::error_code cancelled) {
            if (!cancelled) reply->Send(FailWithDeadline());
          });
          if (!reply->sent()) reply->Send(co_await handler(call));
          co_return Result<>();
        });
  return reply.get();
}

}  // namespace gpukeeper
