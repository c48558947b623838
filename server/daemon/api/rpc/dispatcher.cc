#include "server/daemon/api/rpc/dispatcher.h"

#include <asio/steady_timer.hpp>

#include "core/base/bytes.h"
#include "server/daemon/api/rpc/status.h"
#include "server/daemon/api/rpc/tls_credentials.h"
#include "server/daemon/api/rpc/user_socket.h"

namespace gpukeeper {
namespace {

using google::protobuf::Message;

Caller CallerOf(const Principal& principal, const grpc::CallbackServerContext& context) {
  std::string address = context.peer();
  if (address.starts_with("unix"))
    address = principal.role == Role::kUser ? "user.sock" : "api.sock";
  const auto& metadata = context.client_metadata();
  const auto agent = metadata.find("user-agent");
  return principal.AsCaller(
      address,
      agent == metadata.end() ? "" : std::string_view(agent->second.data(), agent->second.size()));
}

Result<std::unique_ptr<Message>> ParseRequest(const Method& method, const grpc::ByteBuffer& bytes,
                                              size_t max_bytes) {
  if (bytes.Length() > max_bytes) {
    return Fail(Reason::kInvalidArgument, "A request to {} may have {} bytes, but this has {}.",
                method.name, max_bytes, bytes.Length());
  }
  std::unique_ptr<Message> request(method.request_prototype->New());
  grpc::Slice whole;
  if (!bytes.DumpToSingleSlice(&whole).ok() ||
      !request->ParseFromArray(whole.begin(), static_cast<int>(whole.size())))
    return Fail(Reason::kInvalidArgument, "The request is not a valid {}.", request->GetTypeName());
  request->DiscardUnknownFields();
  return request;
}

Deadline DeadlineOf(const grpc::CallbackServerContext& context) {
  const Clock::duration left = context.deadline() - std::chrono::system_clock::now();
  return Clock::now() + std::min<Clock::duration>(left, Dispatcher::kMaxWait);
}

}  // namespace

grpc::ServerUnaryReactor* Dispatcher::StartUnary(const Method& method,
                                                 grpc::CallbackServerContext& context,
                                                 const grpc::ByteBuffer& request,
                                                 grpc::ByteBuffer& response) {
  const std::shared_ptr<Reply> reply = Reply::Create(response, method.name, replies_);
  Result<std::unique_ptr<AdmittedCall>> admitted = Admit(method, context, request);
  if (!admitted) {
    reply->Send(std::unexpected(admitted.error()));
  } else if (!method.shortcut) {
    Schedule(*std::move(admitted), reply);
  } else {
    const Message& parsed = *(*admitted)->request;
    method.shortcut(
        parsed, [this, reply, admitted = *std::move(admitted)](Method::Response answer) mutable {
          if (answer) {
            reply->Send(std::move(answer));
          } else {
            Schedule(std::move(admitted), reply);
          }
        });
  }
  return reply.get();
}

grpc::ServerWriteReactor<grpc::ByteBuffer>* Dispatcher::StartStream(
    const Method& method, grpc::CallbackServerContext& context, const grpc::ByteBuffer& request) {
  const std::shared_ptr<StreamCall> stream =
      StreamCall::Create(*loop_, method.name, *replies_.counters);
  if (Result<std::unique_ptr<AdmittedCall>> admitted = Admit(method, context, request)) {
    Spawn(*loop_, [this, stream, admitted = *std::move(admitted)] {
      return RunStream(*admitted, *stream);
    });
  } else {
    stream->End(ToStatus(admitted.error()));
  }
  return stream.get();
}

Result<std::unique_ptr<Dispatcher::AdmittedCall>> Dispatcher::Admit(
    const Method& method, const grpc::CallbackServerContext& context,
    const grpc::ByteBuffer& request) {
  CertificateNames names;
  if (authorizer_.files() != nullptr) names = NamesIn(*context.auth_context());
  const Principal principal = authorizer_.Identify(
      names, authorizer_.knows_users() ? UserSocket::UserOf(context.peer()) : std::nullopt);
  if (const Result<> allowed = authorizer_.Authorize(principal, method.name, method.required_role);
      !allowed) {
    // The audit line names the target only if that is cheap to find.
    const Result<std::unique_ptr<Message>> small = ParseRequest(method, request, 8 * kKiB);
    audit_->Denial(CallerOf(principal, context), method.name, small ? TargetOf(**small) : "",
                   allowed.error());
    return std::unexpected(allowed.error());
  }
  auto admitted = std::make_unique<AdmittedCall>(
      AdmittedCall{.method = &method,
                   .call = {DeadlineOf(context), method.required_role == Role::kViewer,
                            principal.owner, principal.role == Role::kUser},
                   .names = std::move(names),
                   .role = principal.role.value_or(Role::kViewer)});
  if (admitted->role > Role::kUser && on_privileged_peer_) on_privileged_peer_(context.peer());
  if (method.is_change || method.stream) admitted->caller = CallerOf(principal, context);
  GK_ASSIGN(admitted->counted, Count(*admitted));
  GK_ASSIGN(admitted->request, ParseRequest(method, request, method.max_request_bytes));
  return admitted;
}

Result<Cleanup> Dispatcher::Count(const AdmittedCall& admitted) {
  struct Limit {
    std::string_view calls;
    int for_a_role;
    int for_a_user;
  };
  static constexpr auto kLimits =
      std::to_array<Limit>({{"reads", 1024, 256}, {"changes", 1024, 64}, {"streams", 4096, 512}});
  const Call& call = admitted.call;
  const size_t kind = admitted.method->stream ? 2 : static_cast<size_t>(admitted.method->is_change);
  const int limit = call.is_user ? kLimits.at(kind).for_a_user : kLimits.at(kind).for_a_role;
  const std::scoped_lock lock(running_mutex_);
  const auto running =
      running_.try_emplace({admitted.role, call.is_user ? call.caller.Key() : "", kind}).first;
  if (running->second >= limit) {
    return Fail(
        Reason::kBusy, "The daemon is already running {} {} for {}. Try again later.", limit,
        kLimits.at(kind).calls,
        call.is_user ? call.caller.name : std::format("the {} role", NameOf(admitted.role)));
  }
  ++running->second;
  return Cleanup([this, running] {
    const std::scoped_lock ending(running_mutex_);
    if (--running->second == 0) running_.erase(running);
  });
}

void Dispatcher::Schedule(std::unique_ptr<AdmittedCall> admitted, std::shared_ptr<Reply> reply) {
  const bool is_change = admitted->method->is_change;
  LowPriorityQueue& reads = reads_.at(std::to_underlying(admitted->role));
  auto work = [this, admitted = std::move(admitted), reply = std::move(reply)] {
    return RunUnary(*admitted, reply);
  };
  if (is_change) {
    Spawn(*loop_, std::move(work));
  } else {
    reads.Spawn(std::move(work));
  }
}

Async<> Dispatcher::RunUnary(const AdmittedCall& admitted, std::shared_ptr<Reply> reply) {
  if (reply->sent()) co_return Result<>();
  asio::steady_timer timer(*loop_, admitted.call.deadline);
  timer.async_wait([reply](std::error_code cancelled) {
    if (!cancelled) reply->Send(FailWithDeadline());
  });
  if (admitted.method->is_change) {
    co_await RunChange(admitted, *reply);
  } else {
    reply->Send(co_await admitted.method->unary(admitted.call, *admitted.request));
  }
  co_return Result<>();
}

asio::awaitable<void> Dispatcher::RunChange(const AdmittedCall& admitted, Reply& reply) {
  if (const Result<> checked = CheckReason(*admitted.request); !checked) {
    reply.Send(std::unexpected(checked.error()));
    co_return;
  }
  const auto record = [&](const Result<const Message*>& outcome) {
    return recorder_->Record(admitted.method->name, admitted.caller, *admitted.request, outcome);
  };
  const Cleanup unfinished = changes_.Add([&] {
    record(Fail(Reason::kShuttingDown, "The daemon stopped before it learnt the outcome."));
  });
  Result<Method::Response> response =
      co_await admitted.method->unary(admitted.call, *admitted.request);
  // The event is added before the loop can serve the caller's next call.
  const Cleanup add_event = record(response ? Result<const Message*>(response->get())
                                            : std::unexpected(response.error()));
  reply.Send(std::move(response));
}

Async<> Dispatcher::RunStream(const AdmittedCall& admitted, StreamCall& stream) {
  const Cleanup listed = streams_.Add(
      [&] { stream.End(ToStatus({Reason::kShuttingDown, "The daemon is shutting down."})); });
  const Cleanup following = FollowPolicy(admitted, stream);
  const Result<> ended = co_await admitted.method->stream(admitted.call, *admitted.request, stream);
  stream.End(ended ? grpc::Status::OK : ToStatus(ended.error()));
  co_return ended;
}

Cleanup Dispatcher::FollowPolicy(const AdmittedCall& admitted, StreamCall& stream) const {
  if (authorizer_.files() == nullptr) return {};
  const auto check = [this, &admitted, &stream] {
    const Principal principal = authorizer_.Identify(admitted.names);
    const Method& method = *admitted.method;
    const Result<> allowed = authorizer_.Authorize(principal, method.name, method.required_role);
    if (allowed) return;
    audit_->Denial(principal.AsCaller(admitted.caller.address, admitted.caller.user_agent),
                   method.name, "", allowed.error());
    stream.End(ToStatus(allowed.error()));
  };
  check();
  return authorizer_.files()->policy_file().listeners().Add(check);
}

}  // namespace gpukeeper
