#ifndef GPUKEEPER_SERVER_DAEMON_WORKERS_CHANNEL_H_
#define GPUKEEPER_SERVER_DAEMON_WORKERS_CHANNEL_H_

#include <asio/local/stream_protocol.hpp>
#include <memory>
#include <optional>
#include <string>

#include "core/wire/convert.h"
#include "core/wire/frame.h"
#include "server/daemon/runtime/async_mutex.h"
#include "server/daemon/runtime/shared_future.h"

namespace gpukeeper {

// The daemon's end of a connection to an executor. It has one request out at a time, and reads
// nothing that it has not asked for. A broken connection or a breach of the protocol closes it.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  using Socket = asio::local::stream_protocol::socket;

  // It lives at least until it is closed.
  static std::shared_ptr<Channel> Open(Loop& loop, Socket socket);

  const SharedFuture<wire::HelloT>& hello() const { return hello_; }
  Async<> Welcome(std::string default_allow);

  // The deadline bounds the wait for a turn, and the executor checks it before it begins. Once
  // sent, a call is awaited until it is answered or the channel closes, so its outcome is known.
  Async<wire::AnswerUnion> Call(std::string device, wire::CallUnion call, Deadline deadline);

  // How long the request that is out has gone unanswered.
  Clock::duration delay() const {
    return out_ ? Clock::now() - out_->sent : Clock::duration::zero();
  }

  bool is_open() const { return !closed_.done(); }
  const SharedFuture<>& closed() const { return closed_; }
  // Fails the calls that wait.
  void Close(const Error& why);

 private:
  struct Outstanding {
    uint64_t id;
    size_t max_bytes;
    Clock::time_point sent = Clock::now();
    // In a box, so that it is not copied.
    SharedFuture<std::shared_ptr<wire::AnswerUnion>> answer;
  };

  explicit Channel(Socket socket) : socket_(std::move(socket)) {}

  Async<> Send(wire::Frame frame);
  Async<> ReceiveOne();

  Socket socket_;
  AsyncMutex mutex_;
  SharedFuture<wire::HelloT> hello_;
  SharedFuture<> closed_;
  std::optional<Outstanding> out_;
  uint64_t last_id_ = 0;
};

// A process that runs an executor: a worker, or a workload with the agent. Hold its shared_ptr
// while a call is out.
class Peer {
 public:
  virtual ~Peer() = default;

  // Sends one of the wire's calls, as Channel::Call does.
  template <typename Answer, typename Call>
  Async<Answer> Ask(std::string device, Call call, Deadline deadline) {
    wire::CallUnion any;
    any.Set(std::move(call));
    GK_CO_ASSIGN(const wire::AnswerUnion answer,
                 co_await Send(std::move(device), std::move(any), deadline));
    co_return wire::FromAnswer<Answer>(answer);
  }

  // Viewers ask one at a time, so that a change never finds a line of them before it.
  Async<Cleanup> LockForViewer(Deadline deadline) { return viewers_.Lock(deadline); }

 private:
  virtual Async<wire::AnswerUnion> Send(std::string device, wire::CallUnion call,
                                        Deadline deadline) = 0;

  AsyncMutex viewers_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_WORKERS_CHANNEL_H_
