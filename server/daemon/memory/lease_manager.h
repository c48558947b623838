#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_MANAGER_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_MANAGER_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "server/daemon/memory/queue_scheduler.h"
#include "server/daemon/runtime/single_flight.h"

namespace gpukeeper {

// Takes requests for leases, tells repeats from new ones, and submits each new one.
class LeaseManager {
 public:
  // Queued ones included.
  static constexpr size_t kMaxLeasesPerUser = 256;

  LeaseManager(Loop& loop, Records& records, LeaseTable& table, const Suspender& suspender,
               QueueScheduler& scheduler)
      : loop_(&loop),
        records_(&records),
        table_(&table),
        suspender_(&suspender),
        scheduler_(&scheduler),
        running_(loop) {}

  // The leases come in the order of the request's ids, with their tokens.
  Async<std::vector<LeaseRecord>> Create(LeaseRequest request, Deadline deadline);

 private:
  // What an earlier, equal request was granted, or has in the queue. Empty if there was none, or it
  // failed.
  Result<std::vector<LeaseRecord>> FindGranted(const LeaseRequest& request) const;
  SharedFuture<std::vector<LeaseRecord>> Start(const LeaseRequest& request, Deadline deadline);
  Result<> CheckCounts(const LeaseRequest& request) const;
  Result<> CheckTokenIsFree(const LeaseRequest& request) const;

  Loop* loop_;
  Records* records_;
  LeaseTable* table_;
  const Suspender* suspender_;
  QueueScheduler* scheduler_;
  // By the first of a request's ids.
  SingleFlight<std::vector<LeaseRecord>, std::string> running_;
  // Those requests, by each of their ids.
  std::map<std::string, LeaseRequest> under_way_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_MANAGER_H_
