#ifndef GPUKEEPER_SERVER_DAEMON_LEASES_GRANTOR_H_
#define GPUKEEPER_SERVER_DAEMON_LEASES_GRANTOR_H_

#include <map>
#include <string>
#include <vector>

#include "server/daemon/leases/grant.h"

namespace gpukeeper {

// Takes requests for leases, and tells repeats from new ones.
class Grantor {
 public:
  static constexpr size_t kMaxLeases = 1024;

  Grantor(const Facilities& node, LeaseBook& book, Suspender& suspender)
      : node_(&node), book_(&book), suspender_(&suspender), room_maker_(node, book, suspender) {}

  // The leases come in the order of the request's ids, with their tokens.
  Async<std::vector<LeaseRecord>> Create(LeaseRequest request, Deadline deadline);

 private:
  struct Work {
    std::string fingerprint;
    Promise<std::vector<LeaseRecord>> outcome;
  };

  // What an earlier, equal request was granted. Empty if there was none, or it failed.
  Result<std::vector<LeaseRecord>> FindGranted(const LeaseRequest& request) const;
  Async<std::vector<LeaseRecord>> Run(LeaseRequest request, Deadline deadline);
  Promise<std::vector<LeaseRecord>> Start(const LeaseRequest& request, Deadline deadline);

  const Facilities* node_;
  LeaseBook* book_;
  Suspender* suspender_;
  RoomMaker room_maker_;
  std::map<std::string, Turns> room_turns_;
  // By each of its ids.
  std::map<std::string, Work> work_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_LEASES_GRANTOR_H_
