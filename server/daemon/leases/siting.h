#ifndef GPUKEEPER_SERVER_DAEMON_LEASES_SITING_H_
#define GPUKEEPER_SERVER_DAEMON_LEASES_SITING_H_

#include <string>
#include <vector>

#include "server/daemon/leases/lease_request.h"
#include "server/daemon/leases/room_maker.h"

namespace gpukeeper {

// Choosing the devices for a request.

// Those that are schedulable now, by UUID and in order. Fails if they are too few.
Async<std::vector<std::string>> FindCandidates(const Facilities& node, LeaseRequest request,
                                               Deadline deadline);

// Fails with kNotSchedulable and the cause.
Result<> CheckSchedulable(const Facilities& node, const std::string& gpu);

// A candidate as it has just been measured.
struct Site {
  std::string gpu;
  Result<Room> room;
  RoomMaker::Survey survey;
};

// Gives each of a request's drafts a device, and the room steps that it would take there. Fails
// with the shortage of the last device that would be needed.
Result<> AssignSites(const Facilities& node, const std::vector<Site>& sites,
                     std::vector<LeaseRecord>& drafts);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_LEASES_SITING_H_
