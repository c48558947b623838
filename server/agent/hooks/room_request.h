#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_ROOM_REQUEST_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_ROOM_REQUEST_H_

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "core/base/owned_file.h"
#include "core/wire/frame.h"

namespace gpukeeper::agent {

// A datagram socket that sends to the daemon's socket for leases.
Result<OwnedFile> ConnectToLeases(const std::string& path);

// One CUDA call's request to the daemon for memory. It is sent again to a daemon that has
// restarted, and withdrawn when this ends. It makes no CUDA call, and needs the accounts' mutex to
// be free.
class RoomRequest {
 public:
  using Clock = std::chrono::steady_clock;

  RoomRequest() = default;
  RoomRequest(const RoomRequest&) = delete;
  RoomRequest& operator=(const RoomRequest&) = delete;
  ~RoomRequest() { Withdraw(); }

  // Sends `ask` unless a request is out, and waits that long for news. Empty while no daemon is
  // there. Once the call has been queued for seconds, it says so on standard error.
  std::optional<wire::RoomState> Await(const wire::AskForRoomT& ask,
                                       std::chrono::milliseconds timeout);
  // After a grant, the daemon keeps the room until then.
  void Withdraw();

  Clock::duration age() const { return Clock::now() - began_; }
  // For how long no daemon has answered.
  Clock::duration silence() const { return Clock::now() - heard_; }

 private:
  Result<> Send(wire::AskForRoomT ask);

  Clock::time_point began_ = Clock::now();
  Clock::time_point heard_ = began_;
  std::unique_ptr<OwnedFile> socket_;
  wire::RoomState state_ = wire::RoomState::Pending;
  bool has_told_user_ = false;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_ROOM_REQUEST_H_
