#ifndef GPUKEEPER_SERVER_DAEMON_API_RPC_USER_SOCKET_H_
#define GPUKEEPER_SERVER_DAEMON_API_RPC_USER_SOCKET_H_

#include <asio/executor_work_guard.hpp>
#include <asio/local/stream_protocol.hpp>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string_view>
#include <thread>

#include "server/daemon/jobs/user_directory.h"

namespace gpukeeper {

// Accepts every local user's connections, and tells gRPC whose each is.
//
// gRPC does not show SO_PEERCRED, but it does show the peer's address. So each connection is
// relayed through a socket pair, whose near end has the user's id in its name. The relaying has a
// thread of its own. The object must outlive the loop's work.
class UserSocket {
 public:
  static constexpr size_t kMaxConnections = 4096;
  static constexpr size_t kMaxConnectionsPerUser = 512;
  // It owns the descriptor.
  using OnAccept = std::function<void(int socket)>;

  // From gRPC's name for a peer. Absent for one that came another way.
  static std::optional<uid_t> UserOf(std::string_view peer);

  UserSocket(Loop& loop, UserDirectory& users) : loop_(&loop), users_(&users), acceptor_(loop) {}
  UserSocket(const UserSocket&) = delete;
  UserSocket& operator=(const UserSocket&) = delete;
  ~UserSocket() { relays_.stop(); }

  Result<> Listen(const std::filesystem::path& path, OnAccept on_accept);

 private:
  using Socket = asio::local::stream_protocol::socket;

  Async<> AcceptForever();
  Async<> Serve(Socket client, uid_t user_id);

  Loop* loop_;
  UserDirectory* users_;
  OnAccept on_accept_;
  asio::local::stream_protocol::acceptor acceptor_;
  // Open connections, by user and in all.
  std::map<uid_t, size_t> counts_;
  size_t total_ = 0;
  Loop relays_{1};
  asio::executor_work_guard<Loop::executor_type> keep_running_{relays_.get_executor()};
  std::jthread thread_{[this] { relays_.run(); }};
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_RPC_USER_SOCKET_H_
