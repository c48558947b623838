#ifndef GPUKEEPER_SERVER_DAEMON_LEASES_GRANT_H_
#define GPUKEEPER_SERVER_DAEMON_LEASES_GRANT_H_

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/daemon/leases/siting.h"

namespace gpukeeper {

// One request's way from nothing to all of its leases, or back to none.
//
// Turns are always taken in the order of the UUIDs, and room turns before admission's.
class Grant {
 public:
  struct Means {
    const Facilities& node;
    LeaseBook& book;
    RoomMaker& room_maker;
    // One grant at a time makes room on a GPU, or each would make it for the other too.
    std::map<std::string, Turns>& room_turns;
  };

  // Nothing is booked once the deadline has passed, but what is booked by then goes on.
  Grant(Means means, LeaseRequest request, Deadline deadline)
      : means_(means), request_(std::move(request)), deadline_(deadline) {}

  Async<std::vector<LeaseRecord>> Run();

 private:
  using TurnsHeld = std::map<std::string, Cleanup>;

  // Gives the drafts their devices, whose turns it keeps.
  Async<> Place();
  Async<> PlaceAmong(std::vector<std::string> gpus);
  Async<> Survey(std::vector<std::string> gpus);
  Async<> TakeTurns(std::vector<std::string> gpus);

  Async<> Fulfil();
  Async<> MakeRoom();
  Async<> Hold(LeaseRecord lease);
  Async<std::vector<LeaseRecord>> Commit();

  Means means_;
  LeaseRequest request_;
  Deadline deadline_;
  std::vector<LeaseRecord> leases_;
  // By GPU.
  std::map<std::string, RoomMaker::Survey> surveys_;
  // The reading of the only candidate, if nothing else has run between it and the booking.
  std::optional<Room> fresh_room_;
  TurnsHeld room_turns_;
  TurnsHeld turns_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_LEASES_GRANT_H_
