#include "server/agent/hooks/room_request.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <mutex>
#include <span>
#include <utility>

#include "core/wire/file_passing.h"
#include "server/agent/hooks/accounts.h"
#include "server/agent/quiet_thread.h"

namespace gpukeeper::agent {

Result<OwnedFile> ConnectToLeases(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  OwnedFile link = OwnFile(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (connect(link.descriptor, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0)
    return FailWithErrno("connect to " + path);
  return link;
}

Result<> RoomRequest::Send(wire::AskForRoomT ask) {
  std::unique_lock lock(Accounts::Get().mutex);
  const std::string path = Accounts::Get().lease_socket;
  lock.unlock();
  if (path.empty()) return Fail(Reason::kNotFound, "No daemon has been found.");
  GK_ASSIGN(const OwnedFile link, ConnectToLeases(path));
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return FailWithErrno("make a socket");
  OwnedFile ours = OwnFile(ends[0]);
  const OwnedFile theirs = OwnFile(ends[1]);
  // The daemon's socket queues only a few datagrams.
  constexpr timeval kSendTimeout{.tv_sec = 1};
  setsockopt(link.descriptor, SOL_SOCKET, SO_SNDTIMEO, &kSendTimeout, sizeof kSendTimeout);
  ask.waited_ms = std::chrono::duration_cast<std::chrono::milliseconds>(age()).count();
  GK_TRY(wire::SendDatagram(link.descriptor, wire::Encode(std::move(ask)),
                            std::span(&theirs.descriptor, 1)));
  socket_ = std::make_unique<OwnedFile>(std::move(ours));
  state_ = wire::RoomState::Pending;
  return {};
}

std::optional<wire::RoomState> RoomRequest::Await(const wire::AskForRoomT& ask,
                                                  std::chrono::milliseconds timeout) {
  constexpr std::chrono::seconds kLongWait{3};
  if (!socket_ && !Send(ask)) return std::nullopt;
  pollfd news{.fd = socket_->descriptor, .events = POLLIN};
  if (poll(&news, 1, static_cast<int>(timeout.count())) <= 0) return state_;
  const Result<wire::BodyUnion> body = wire::ReceiveDatagram(news.fd).and_then(
      [](const wire::Datagram& datagram) { return wire::DecodeFrame(datagram.bytes); });
  if (!body || body->AsRoomNews() == nullptr) {
    Withdraw();
    return std::nullopt;
  }
  heard_ = Clock::now();
  state_ = body->AsRoomNews()->state;
  if (state_ == wire::RoomState::Queued && age() >= kLongWait &&
      !std::exchange(has_told_user_, true))
    TellUser(body->AsRoomNews()->note);
  return state_;
}

void RoomRequest::Withdraw() {
  // A forked child may have a copy of the descriptor.
  if (socket_) shutdown(socket_->descriptor, SHUT_RDWR);
  socket_.reset();
}

}  // namespace gpukeeper::agent
