#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_ALLOCATION_WAIT_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_ALLOCATION_WAIT_H_

#include <optional>

#include "core/base/owned.h"
#include "server/agent/hooks/room_request.h"

namespace gpukeeper::agent {

// Decides for how long one allocation that has found no room is tried again, and has the daemon
// make room meanwhile. For the thread that allocates, without the accounts' mutex.
class AllocationWait {
 public:
  // Call it after each try that fails. It pauses, and returns whether to try again. `need` is empty
  // if the daemon cannot help. With `repeats`, the gate has its own reason to go on.
  bool Pause(const std::optional<wire::AskForRoomT>& need, bool repeats);

  // Whether the daemon has made room for the next try, and booked that.
  bool is_granted() const { return is_granted_; }
  // Whether the daemon may be expected to answer.
  bool can_ask() const;

 private:
  bool AwaitDaemon(wire::AskForRoomT ask, bool repeats);

  RoomRequest request_;
  Cleanup counted_;
  std::optional<bool> can_sleep_;
  int grants_ = 0;
  bool is_granted_ = false;
  // Whether a daemon that answers has the request, and will say when to try again.
  bool is_with_daemon_ = false;
  bool was_queued_ = false;
  bool lacks_daemon_ = false;
  bool has_given_up_ = false;
  RoomRequest::Clock::time_point gave_up_at_;
};

// Whether an allocation has been waiting for a while, and so holds the driver's lock. It waits out
// one that has only just begun.
bool IsWaitingForRoom();
std::unexpected<Error> FailWithWaitForRoom();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_ALLOCATION_WAIT_H_
