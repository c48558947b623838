#ifndef GPUKEEPER_SERVER_DAEMON_LEASES_ROOM_MAKER_H_
#define GPUKEEPER_SERVER_DAEMON_LEASES_ROOM_MAKER_H_

#include <string>

#include "server/daemon/leases/lease_book.h"
#include "server/daemon/leases/lease_request.h"
#include "server/daemon/leases/room_plan.h"
#include "server/daemon/suspension/suspender.h"

namespace gpukeeper {

// Takes memory from other processes for a lease, as far as both sides allow.
class RoomMaker {
 public:
  struct Survey {
    RoomSources sources;
    // Sentences on why processes of may_suspend were passed over.
    std::string notes;
  };

  RoomMaker(const Facilities& node, LeaseBook& book, Suspender& suspender)
      : node_(&node), book_(&book), suspender_(&suspender) {}

  // Changes nothing.
  Async<Survey> FindSources(std::string gpu, LeaseRequest request) const;

  // For a PENDING lease, in which it notes each step. It plans anew after each, since a process may
  // give more or less than it said.
  Async<> MakeRoom(LeaseRecord lease, Survey survey);

 private:
  Async<RoomSources::Donor> AskDonor(std::string gpu, ProcessStatus process) const;
  // These return the bytes that were freed.
  Async<uint64_t> TakeStep(const LeaseRecord& lease, PlannedStep planned);
  Async<uint64_t> Reclaim(std::string gpu, PlannedStep planned) const;

  const Facilities* node_;
  LeaseBook* book_;
  Suspender* suspender_;
};

// Fails with kLeaseFailed once a lease that was PENDING has been deleted.
Result<> CheckStillWanted(const LeaseBook& book, const LeaseRecord& lease);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_LEASES_ROOM_MAKER_H_
