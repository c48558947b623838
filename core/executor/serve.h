#ifndef GPUKEEPER_CORE_EXECUTOR_SERVE_H_
#define GPUKEEPER_CORE_EXECUTOR_SERVE_H_

#include <functional>

#include "core/executor/dispatch.h"
#include "core/wire/frame.h"

namespace gpukeeper {

struct Service {
  wire::HelloT hello;
  // Not called for a request whose deadline has passed.
  std::function<Answer(const wire::RequestT&)> run;
  std::function<void(const wire::WelcomeT&)> on_welcome = [](const wire::WelcomeT&) {};
  // Called if the socket was closed before the reply to a request could be sent.
  std::function<void(const wire::RequestT&)> on_reply_lost = [](const wire::RequestT&) {};
};

// Says hello, then answers requests until the socket is closed.
Result<> Serve(wire::Socket socket, Service service);

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_SERVE_H_
