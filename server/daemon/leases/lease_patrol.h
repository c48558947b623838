#ifndef GPUKEEPER_SERVER_DAEMON_LEASES_LEASE_PATROL_H_
#define GPUKEEPER_SERVER_DAEMON_LEASES_LEASE_PATROL_H_

#include <set>
#include <string>

#include "server/daemon/leases/lease_book.h"

namespace gpukeeper {

// Follows leases through time: expires them, finds their holders, and holds them again after a
// restart.
class LeasePatrol {
 public:
  LeasePatrol(const Facilities& node, LeaseBook& book) : node_(&node), book_(&book) {}

  // Never ends.
  Async<> Follow();

 private:
  Deadline NextRound() const;
  asio::awaitable<void> Expire();
  Async<> Tend(std::string gpu);
  void ReportExcess(const Room& room);
  Async<> HoldAgain(LeaseRecord lease);
  Async<> BookAgain(std::string gpu);

  const Facilities* node_;
  LeaseBook* book_;
  Clock::time_point start_ = Clock::now();
  // GPUs, each tended apart so that one that hangs delays no other.
  std::set<std::string> tending_;
  // The ids of leases that have been reported as exceeded, and still are.
  std::set<std::string> exceeded_;
  Clock::time_point next_hold_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_LEASES_LEASE_PATROL_H_
