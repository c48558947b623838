#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_QUEUE_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_QUEUE_H_

#include <map>
#include <string>
#include <vector>

#include "server/daemon/memory/lease_table.h"
#include "server/daemon/memory/queue_plan.h"

namespace gpukeeper {

// The requests that wait, each with its place and its TTL. QueueScheduler grants them.
class LeaseQueue {
 public:
  static constexpr size_t kMaxRequests = 4096;

  struct Place {
    // From 1.
    size_t position = 0;
    std::string reason;
    bool waits_for_memory = false;
  };

  // Requests from the last run count as renewed. A grant that it left unfinished is undone.
  LeaseQueue(const TimeSource& time, Records& records, LeaseTable& table);

  // Its leases, as QUEUED and with their tokens.
  static std::vector<LeaseRecord> LeasesOf(const QueuedRequest& queued);
  // One that is QUEUED, even while its grant is being tried, or else as LeaseTable::Find.
  Result<LeaseRecord> Find(const std::string& id) const;
  // Null if it has left the queue.
  const QueuedRequest* Current(const QueuedRequest& queued) const;
  std::vector<const QueuedRequest*> InOrder() const;
  Place PlaceOf(const QueuedRequest& queued) const;
  Clock::time_point ExpiryOf(const QueuedRequest& queued) const;
  // Whether another owner's request waits for memory that the lease has.
  bool IsWantedByOthers(const LeaseRecord& lease) const;

  // `why` is what has kept it from being granted.
  void Add(const QueuedRequest& queued, const Error& why);
  void Renew(const QueuedRequest& queued);
  // `how` is as in "has expired". It cancels a grant that is under way.
  void Remove(const QueuedRequest& queued, std::string_view how);
  // After a try that failed: ends what is left of its leases, and keeps the cause.
  void KeepWaiting(const QueuedRequest& queued, const Error& why);
  // For an error that waiting cannot cure. Its leases stay listed as FAILED.
  void Fail(const QueuedRequest& queued, const Error& why);
  void SetPlaces(const std::vector<QueueTurn>& turns);
  void CountPassing(const std::vector<std::string>& first_ids);

 private:
  struct Waiting {
    Clock::time_point renewed;
    size_t position = SIZE_MAX;
    QueueTurn::Verdict verdict = QueueTurn::Verdict::kTry;
    // Of its last try, or its quota.
    std::string refusal;
  };

  void EndLeasesOf(const QueuedRequest& queued, std::string_view how);
  Waiting WaitingOf(const QueuedRequest& queued) const;

  const TimeSource* time_;
  Records* records_;
  LeaseTable* table_;
  // By first id.
  std::map<std::string, Waiting> waiting_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_QUEUE_H_
