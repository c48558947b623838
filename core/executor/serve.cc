#include "core/executor/serve.h"

#include "core/executor/dispatch.h"
#include "core/wire/frame.h"

namespace gpukeeper {

Result<> Serve(Executor& executor, int socket) {
  GK_ASSIGN(
      bool open,
      wire::Send(socket, wire::Encode(wire::HelloT{.protocol_version = wire::kProtocolVersion})));
  while (open) {
    GK_ASSIGN(const std::optional<wire::BodyUnion> body, wire::Receive(socket));
    if (!body) break;
    // Any other message is from a newer daemon, and needs no answer.
    if (const wire::RequestT* request = body->AsRequest()) {
      GK_ASSIGN(open, wire::Send(socket, wire::Encode(Dispatch(executor, *request))));
    }
  }
  return {};
}

}  // namespace gpukeeper
