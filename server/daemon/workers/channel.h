#ifndef GPUKEEPER_SERVER_DAEMON_WORKERS_CHANNEL_H_
#define GPUKEEPER_SERVER_DAEMON_WORKERS_CHANNEL_H_

#include <asio/local/stream_protocol.hpp>
#include <string>

#include "core/wire/protocol_generated.h"
#include "server/daemon/async/turns.h"

namespace gpukeeper {

// The daemon's end of a connection to an executor. It has one request out at a time.
class Channel {
 public:
  using Socket = asio::local::stream_protocol::socket;

  explicit Channel(Socket socket) : socket_(std::move(socket)) {}

  // The deadline bounds the wait for a turn, and the executor checks it before it begins. Once
  // sent, a call is awaited until it is answered or the channel closes, so its outcome is known.
  // A broken connection or a breach of the protocol closes the channel.
  Async<wire::AnswerUnion> Call(std::string device, wire::CallUnion call, Deadline deadline);

  bool is_open() const { return socket_.is_open(); }
  // Fails the calls that wait.
  void Close();

 private:
  Async<wire::AnswerUnion> Exchange(wire::RequestT request);
  Async<wire::BodyUnion> Receive();

  Socket socket_;
  Turns turns_;
  bool greeted_ = false;
  uint64_t last_id_ = 0;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_WORKERS_CHANNEL_H_
