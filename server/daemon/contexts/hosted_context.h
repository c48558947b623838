#ifndef GPUKEEPER_SERVER_DAEMON_CONTEXTS_HOSTED_CONTEXT_H_
#define GPUKEEPER_SERVER_DAEMON_CONTEXTS_HOSTED_CONTEXT_H_

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "server/daemon/contexts/idle_timer.h"
#include "server/daemon/contexts/session.h"
#include "server/daemon/workers/launcher.h"

namespace gpukeeper {

struct ContextKey {
  // The GPU's UUID.
  std::string gpu;
  std::string id;

  auto operator<=>(const ContextKey&) const = default;
};

// A context that the daemon hosts, through one worker after another.
class HostedContext : public std::enable_shared_from_this<HostedContext> {
 public:
  enum class State { kStarting, kReady, kFailed, kDeleting };

  struct Status {
    ContextKey key;
    State state;
    std::optional<unsigned> api_version;
    std::optional<pid_t> pid;
    std::optional<Error> error;
    std::chrono::nanoseconds idle_timeout;
    std::chrono::system_clock::time_point create_time;
    std::chrono::system_clock::time_point expire_time;
  };

  HostedContext(Loop& loop, Launcher& launcher, Admission& admission, ContextKey key,
                std::chrono::nanoseconds idle_timeout);

  const ContextKey& key() const { return key_; }
  State state() const;
  Status status() const;
  const IdleTimer& idle_timer() const { return idle_timer_; }

  // Keeps the context from expiring while the result lives, and starts its idle time again.
  // Calls on a failed context do not count.
  [[nodiscard]] Cleanup Use(Deadline deadline);

  // Waits while the context is starting.
  Async<std::shared_ptr<Session>> Open(Deadline deadline);

  // Replaces the worker, if any, with a newly prepared one, or joins a start that is under way.
  Promise<> Start();
  // Ends the worker, and so fails the context, if its GPU is lost or has become exclusive.
  Async<> LeaveUnusableGpu();
  // Ends the worker for good. The promise is resolved when its memory is free.
  Promise<> Close();

 private:
  Async<> Replace();
  // `room` is that of the worker before, which spares the new one admission.
  Async<> Prepare(std::optional<Booking> room);
  Async<> StopWorker(Error why);
  std::optional<Error> failure() const;
  Error Deleted() const;

  Loop* loop_;
  Launcher* launcher_;
  Admission* admission_;
  ContextKey key_;
  IdleTimer idle_timer_;
  std::chrono::system_clock::time_point create_time_ = std::chrono::system_clock::now();
  std::shared_ptr<Worker> worker_;
  std::shared_ptr<Session> session_;
  std::optional<Error> start_error_;
  std::optional<Promise<>> starting_;
  std::optional<Promise<>> closing_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_CONTEXTS_HOSTED_CONTEXT_H_
