#include "server/daemon/api/rpc/user_socket.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <asio/as_tuple.hpp>
#include <asio/detached.hpp>
#include <asio/local/connect_pair.hpp>
#include <asio/write.hpp>

#include "absl/log/log.h"
#include "absl/random/random.h"
#include "absl/strings/strip.h"
#include "core/base/text_file.h"

namespace gpukeeper {
namespace {

using LocalSocket = asio::local::stream_protocol::socket;

constexpr std::string_view kRelayName = "gpukeeper-user-";

struct Relay {
  LocalSocket client;
  LocalSocket server;
  Cleanup on_end;
};

// Until either side ends, which ends the other direction too.
asio::awaitable<void> CopyBytes(std::shared_ptr<Relay> relay, LocalSocket& from, LocalSocket& to) {
  std::array<char, 8192> bytes{};
  while (true) {
    const auto [unread, size] =
        co_await from.async_read_some(asio::buffer(bytes), asio::as_tuple(asio::use_awaitable));
    if (unread) break;
    const auto [unwritten, written] = co_await asio::async_write(
        to, asio::buffer(bytes, size), asio::as_tuple(asio::use_awaitable));
    if (unwritten) break;
  }
  std::error_code ignored;
  std::ignore = relay->client.close(ignored);
  std::ignore = relay->server.close(ignored);
}

}  // namespace

std::optional<uid_t> UserSocket::UserOf(std::string_view peer) {
  if (!absl::ConsumePrefix(&peer, "unix-abstract:") || !absl::ConsumePrefix(&peer, kRelayName))
    return std::nullopt;
  return ParseNumber<uid_t>(peer.substr(0, peer.find('-')));
}

Result<> UserSocket::Listen(const std::filesystem::path& path, OnAccept on_accept) {
  on_accept_ = std::move(on_accept);
  unlink(path.c_str());
  try {
    acceptor_ = {*loop_, path.native()};
    std::filesystem::permissions(path, std::filesystem::perms(DEFFILEMODE));
  } catch (const std::system_error& error) {
    return Fail(Reason::kInternal, "Could not listen on {}: {}.", path.native(),
                error.code().message());
  }
  Spawn(*loop_, [this] { return AcceptForever(); });
  return {};
}

Async<> UserSocket::AcceptForever() {
  while (true) {
    Socket client(relays_);
    const auto [error] =
        co_await acceptor_.async_accept(client, asio::as_tuple(asio::use_awaitable));
    ucred peer{};
    socklen_t size = sizeof peer;
    if (error || getsockopt(client.native_handle(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
      co_await Sleep(std::chrono::milliseconds(100));
      continue;
    }
    if (total_ >= kMaxConnections || counts_[peer.uid] >= kMaxConnectionsPerUser) {
      LOG_EVERY_N_SEC(WARNING, 60)
          << "Refusing user " << peer.uid << " on user.sock: a user may have "
          << kMaxConnectionsPerUser << " connections, and all " << kMaxConnections << ".";
      continue;
    }
    ++counts_[peer.uid];
    ++total_;
    Spawn(*loop_, [this, client = std::move(client), user_id = peer.uid]() mutable -> Async<> {
      const Result<> served = co_await Serve(std::move(client), user_id);
      LOG_IF_EVERY_N_SEC(WARNING, !served, 60)
          << "Dropping a connection to user.sock. " << served.error().message;
      co_return served;
    });
  }
}

Async<> UserSocket::Serve(Socket client, uid_t user_id) {
  const auto relay =
      std::make_shared<Relay>(std::move(client), Socket(relays_), Cleanup([this, user_id] {
                                asio::post(*loop_, [this, user_id] {
                                  --total_;
                                  if (--counts_[user_id] == 0) counts_.erase(user_id);
                                });
                              }));
  // Without its name and groups, the user would escape its quota.
  GK_CO_TRY(co_await users_->LookUp(user_id));
  try {
    Socket for_grpc(*loop_);
    asio::local::connect_pair(relay->server, for_grpc);
    // The random part keeps others from taking the name first.
    relay->server.bind(std::format("{}{}{}-{:016x}", '\0', kRelayName, user_id,
                                   absl::Uniform<uint64_t>(absl::BitGen())));
    for_grpc.native_non_blocking(true);
    on_accept_(for_grpc.release());
  } catch (const std::system_error& error) {
    co_return Fail(Reason::kInternal, "Could not relay it: {}.", error.code().message());
  }
  asio::co_spawn(relays_, CopyBytes(relay, relay->client, relay->server), asio::detached);
  asio::co_spawn(relays_, CopyBytes(relay, relay->server, relay->client), asio::detached);
  co_return Result<>();
}

}  // namespace gpukeeper
