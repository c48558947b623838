#include "server/daemon/rpc/dispatcher.h"

#include <asio/steady_timer.hpp>

#include "gpukeeper/v1/device_service.pb.h"
#include "server/daemon/access/audit.h"
#include "server/daemon/api/memory_shortcut.h"
#include "server/daemon/api/roles.h"
#include "server/daemon/metrics/counters.h"
#include "server/daemon/rpc/status.h"
#include "server/daemon/rpc/tls_credentials.h"

namespace gpukeeper {
namespace {

using google::protobuf::Message;

Caller CallerOf(const Visitor& visitor, const grpc::CallbackServerContext& context) {
  const std::string peer = context.peer();
  const auto& metadata = context.client_metadata();
  const auto agent = metadata.find("user-agent");
  return visitor.AsCaller(
      peer.starts_with("unix:") ? "api.sock" : peer,
      agent == metadata.end() ? "" : std::string_view(agent->second.data(), agent->second.size()));
}

// A call keeps its request, unknown fields included, for as long as it lasts.
Result<> CheckSize(std::string_view method, const Message& request) {
  constexpr size_t kLargest = 8192;
  if (method == "BufferService/WriteBuffer" || request.ByteSizeLong() <= kLargest) return {};
  return Fail(Reason::kInvalidArgument, "A request to {} may have {} bytes, but this has {}.",
              method, kLargest, request.ByteSizeLong());
}

Deadline DeadlineOf(const grpc::CallbackServerContext& context) {
  const Clock::duration left = context.deadline() - std::chrono::system_clock::now();
  return Clock::now() + std::min<Clock::duration>(left, Dispatcher::kLongestWait);
}

}  // namespace

grpc::ServerUnaryReactor* Dispatcher::Start(std::string_view method,
                                            grpc::CallbackServerContext& context,
                                            const Message& request, Message& response,
                                            bool is_change, Handler handler) {
  const std::shared_ptr<Reply> reply = Reply::Create(response, method, replies_);
  const Visitor visitor = door_.Identify(NamesOf(context));
  Result<Cleanup> running = Admit(method, context, request, visitor,
                                  is_change ? WorkLimits::Kind::kChange : WorkLimits::Kind::kRead);
  if (!running) {
    reply->Send(std::unexpected(running.error()));
    return reply.get();
  }
  Call call = CallFor(method, context);
  if (is_change) call.caller = CallerOf(visitor, context);
  auto handle = [call = std::move(call), reply, handler = std::move(handler),
                 running = std::move(running)]() mutable -> Async<> {
    asio::steady_timer timer(call.loop, call.deadline);
    timer.async_wait([reply](std::error_code cancelled) {
      if (!cancelled) reply->Send(FailWithDeadline());
    });
    if (!reply->sent()) reply->Send(co_await handler(call));
    co_return Result<>();
  };
  const auto* reading = google::protobuf::DynamicCastMessage<v1::GetMemoryInfoRequest>(&request);
  if (reading == nullptr) {
    Spawn(backend_.loop, std::move(handle));
    return reply.get();
  }
  backend_.shortcut.Read(reading->name(), [this, reply, handle = std::move(handle)](
                                              std::unique_ptr<Message> info) mutable {
    if (info) {
      reply->Send(std::move(info));
    } else {
      Spawn(backend_.loop, std::move(handle));
    }
  });
  return reply.get();
}

void Dispatcher::StartStream(std::string_view method, grpc::CallbackServerContext& context,
                             const Message& request, std::shared_ptr<StreamCall> stream,
                             StreamHandler handler) {
  stream->Begin();
  CertificateNames names = NamesOf(context);
  const Visitor visitor = door_.Identify(names);
  Result<Cleanup> running = Admit(method, context, request, visitor, WorkLimits::Kind::kStream);
  if (!running) {
    stream->End(ToStatus(running.error()));
    return;
  }
  Call call = CallFor(method, context);
  call.caller = CallerOf(visitor, context);
  Spawn(backend_.loop,
        [this, call = std::move(call), names = std::move(names), stream = std::move(stream),
         handler = std::move(handler), running = std::move(running)]() mutable -> Async<> {
          const Cleanup listed = streams_.Add([&] {
            stream->End(ToStatus({Reason::kShuttingDown, "The daemon is shutting down."}));
          });
          const Cleanup guarded = Guard(call, std::move(names), *stream);
          const Result<> ended = co_await handler(call, *stream);
          stream->End(ended ? grpc::Status::OK : ToStatus(ended.error()));
          co_return ended;
        });
}

void Dispatcher::EndStreams() { streams_.Notify(); }

void Dispatcher::RecordUnfinishedChanges() { changes_.Notify(); }

Cleanup Dispatcher::Track(const Call& call, const Message& request) {
  return changes_.Add([&call, &request] {
    RecordChange(call, request,
                 Fail(Reason::kShuttingDown, "The daemon stopped before it learnt the outcome."));
  });
}

CertificateNames Dispatcher::NamesOf(const grpc::CallbackServerContext& context) const {
  return door_.files() != nullptr ? NamesIn(*context.auth_context()) : CertificateNames();
}

Result<Cleanup> Dispatcher::Admit(std::string_view method,
                                  const grpc::CallbackServerContext& context,
                                  const Message& request, const Visitor& visitor,
                                  WorkLimits::Kind kind) {
  const Result<> allowed = door_.Authorize(visitor, method, RequiredRole(method));
  if (!allowed) {
    backend_.audit.Denial(CallerOf(visitor, context), method, TargetOf(request), allowed.error());
    return std::unexpected(allowed.error());
  }
  GK_TRY(CheckSize(method, request));
  return limits_.Enter(visitor.role.value_or(Role::kViewer), kind);
}

Cleanup Dispatcher::Guard(const Call& call, CertificateNames names, StreamCall& stream) const {
  if (door_.files() == nullptr) return {};
  const auto check = [this, &call, names = std::move(names), &stream] {
    const Visitor visitor = door_.Identify(names);
    const Result<> allowed = door_.Authorize(visitor, call.method, RequiredRole(call.method));
    if (allowed) return;
    call.audit.Denial(visitor.AsCaller(call.caller.address, call.caller.user_agent), call.method,
                      "", allowed.error());
    stream.End(ToStatus(allowed.error()));
  };
  check();
  return door_.files()->policy_file().listeners().Add(check);
}

Call Dispatcher::CallFor(std::string_view method,
                         const grpc::CallbackServerContext& context) const {
  return {backend_, DeadlineOf(context), RequiredRole(method) == Role::kViewer, method};
}

StreamCall::OnEnd Dispatcher::Counting(std::string_view method) const {
  return [method, &counters = backend_.counters](const grpc::Status& status) {
    counters.CountCall(method, CodeName(status));
  };
}

}  // namespace gpukeeper
