#ifndef GPUKEEPER_SERVER_DAEMON_WORKERS_WORKER_H_
#define GPUKEEPER_SERVER_DAEMON_WORKERS_WORKER_H_

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "core/base/owned.h"
#include "core/base/owned_file.h"
#include "server/daemon/runtime/shared_future.h"
#include "server/daemon/workers/channel.h"

namespace gpukeeper {

// A child process that runs an executor. A sticky CUDA error stops it.
class Worker final : public Peer, public std::enable_shared_from_this<Worker> {
 public:
  // Ends the message of an error that has ended the worker.
  static constexpr std::string_view kCure = " Its context is lost: reset or delete it.";
  // For a worker that hosts no context.
  static Error WithoutCure(Error error);

  Worker(Loop& loop, pid_t pid, Channel::Socket socket, OwnedFile file_socket)
      : loop_(&loop),
        pid_(pid),
        channel_(Channel::Open(loop, std::move(socket))),
        file_socket_(std::move(file_socket)) {}

  pid_t pid() const { return pid_; }

  // Why it has ended or is ending. Calls then fail with this.
  const std::optional<Error>& end() const { return end_; }

  // Resolved once the process is gone, and so is its device memory.
  const SharedFuture<>& exited() const { return exited_; }

  // The descriptor that it sent before its last answer.
  Result<OwnedFile> TakeFile() const;
  // Descriptors for its next call.
  Result<> GiveFiles(std::span<const int> files) const;

  // Lets it exit, and kills it if it does not. The first reason counts.
  void Stop(Error why);
  // Stops it unless the result is destroyed in time.
  [[nodiscard]] Cleanup StopAfter(std::chrono::seconds limit);

  // From the launcher, which has reaped the process.
  void OnExit(int wait_status);

 private:
  Async<wire::AnswerUnion> Send(std::string device, wire::CallUnion call,
                                Deadline deadline) override;

  Loop* loop_;
  pid_t pid_;
  std::shared_ptr<Channel> channel_;
  OwnedFile file_socket_;
  std::optional<Error> end_;
  SharedFuture<> exited_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_WORKERS_WORKER_H_
