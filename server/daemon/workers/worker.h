#ifndef GPUKEEPER_SERVER_DAEMON_WORKERS_WORKER_H_
#define GPUKEEPER_SERVER_DAEMON_WORKERS_WORKER_H_

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "core/wire/convert.h"
#include "server/daemon/async/promise.h"
#include "server/daemon/workers/channel.h"

namespace gpukeeper {

// A child process that runs an executor. Hold its shared_ptr while a call is out.
class Worker : public std::enable_shared_from_this<Worker> {
 public:
  Worker(Loop& loop, pid_t pid, Channel::Socket socket)
      : loop_(&loop), pid_(pid), channel_(std::move(socket)) {}

  pid_t pid() const { return pid_; }

  // Why it has ended or is ending. Calls then fail with this.
  const std::optional<Error>& end() const { return end_; }

  // Resolved once the process is gone, and so is its device memory.
  const Promise<>& exited() const { return exited_; }

  // Sends one of the wire's calls, as Channel::Call does. A sticky CUDA error stops the worker.
  template <typename Answer, typename Call>
  Async<Answer> Ask(std::string device, Call call, Deadline deadline) {
    wire::CallUnion any;
    any.Set(std::move(call));
    GK_CO_ASSIGN(const wire::AnswerUnion answer,
                 co_await Send(std::move(device), std::move(any), deadline));
    co_return wire::FromAnswer<Answer>(answer);
  }

  // Lets it exit, and kills it if it does not. The first reason counts.
  void Stop(Error why);
  // Stops it unless the result is destroyed in time.
  [[nodiscard]] Cleanup StopAfter(std::chrono::seconds limit);

  // From the launcher, which has reaped the process.
  void OnExit(int wait_status);

 private:
  Async<wire::AnswerUnion> Send(std::string device, wire::CallUnion call, Deadline deadline);

  Loop* loop_;
  pid_t pid_;
  Channel channel_;
  std::optional<Error> end_;
  Promise<> exited_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_WORKERS_WORKER_H_
