#include "core/executor/serve.h"

namespace gpukeeper {
namespace {

Answer RunInTime(const Service& service, const wire::RequestT& request) {
  if (std::chrono::steady_clock::now() < wire::DeadlineFromWire(request.deadline_ns))
    return service.run(request);
  return Fail(Reason::kDeadlineExceeded,
              "The deadline passed before the call began. Nothing changed.");
}

}  // namespace

Result<> Serve(wire::Socket socket, Service service) {
  service.hello.protocol_version = wire::kProtocolVersion;
  GK_ASSIGN(bool open, wire::Send(socket, wire::Encode(service.hello)));
  while (open) {
    GK_ASSIGN(const std::optional<wire::BodyUnion> body, wire::Receive(socket));
    if (!body) break;
    // Any other message is from a newer daemon, and needs no answer.
    if (const wire::WelcomeT* welcome = body->AsWelcome()) service.on_welcome(*welcome);
    if (const wire::RequestT* request = body->AsRequest()) {
      const wire::Frame reply =
          wire::Encode(wire::ToReply(request->id, RunInTime(service, *request)));
      const Result<bool> sent = wire::Send(socket, reply);
      if (sent != true) service.on_reply_lost(*request);
      GK_ASSIGN(open, sent);
    }
  }
  return {};
}

}  // namespace gpukeeper
