#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_QUEUE_SCHEDULER_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_QUEUE_SCHEDULER_H_

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/daemon/memory/lease_queue.h"
#include "server/daemon/memory/lease_transaction.h"
#include "server/daemon/memory/usage_reader.h"

namespace gpukeeper {

// Gives memory out in the queue's order and within the quotas: to new requests, to those that wait,
// and to leases that grow.
class QueueScheduler {
 public:
  static constexpr size_t kMaxLeases = 1024;
  // Told how long a request waited, when it is granted.
  using CountWait = std::function<void(Clock::duration)>;

  QueueScheduler(Loop& loop, const TimeSource& time, Records& records, Sampler& sampler,
                 Holds& holds, ProcReader& proc, const Suspender& suspender,
                 const UsageReader& usage, LeaseQueue& queue, const WaitTable& waits,
                 std::function<LeaseTransaction()> make_transaction, CountWait count_wait);

  // Never ends. Grants what waits.
  Async<> Run();
  void SetQuotas(Quotas quotas);

  // Grants a new request, unless that could delay one ahead of it. If it may wait, the result can
  // be QUEUED instead.
  Async<std::vector<LeaseRecord>> Submit(LeaseRequest request, Deadline deadline);

  // Fails unless the lease may have so many more bytes, of so many that are available.
  using GrowthCheck = std::function<Result<>(uint64_t more_bytes, uint64_t available_bytes)>;
  asio::awaitable<GrowthCheck> PrepareGrowth(LeaseRecord lease);

 private:
  struct Try {
    QueuedRequest queued;
    GrantTerms terms;
    // As FindPassed.
    std::vector<std::string> passed;
  };
  // Keeps a request whose tries are costly from being tried at every change.
  struct Backoff {
    Clock::time_point next_try;
    Clock::time_point next_survey;
  };

  bool IsContested(const Owner& owner, bool by_user) const;
  // With `newcomer` among them, if it is not null.
  std::vector<QueueTurn> Plan(const QueueFacts& reading, const QueuedRequest* newcomer) const;
  // Adds what the jobs wait for that are ahead of the request.
  std::map<std::string, uint64_t> WithWaits(std::map<std::string, uint64_t> ahead,
                                            const QueuedRequest& queued) const;
  Result<> CheckQuota(const LeaseRequest& request, const QueueFacts& reading) const;
  Async<std::vector<LeaseRecord>> GrantNew(const QueuedRequest& newcomer, Deadline deadline);
  Result<> CheckCanWait(const LeaseRequest& request, const Error& refusal) const;
  std::vector<Try> ChooseTries(const QueueFacts& reading);
  // Removes those whose holder has ended, and notes holders that are stopped or run again. Returns
  // whether anything has changed.
  asio::awaitable<bool> CheckHolders(const std::vector<Try>& tries);
  // Returns whether the queue has changed, so that it must be planned again.
  asio::awaitable<bool> GrantNext();
  Async<> TryQueued(QueuedRequest queued, GrantTerms terms, std::vector<std::string> passed);
  void OnSample();

  Loop* loop_;
  const TimeSource* time_;
  Records* records_;
  Sampler* sampler_;
  ProcReader* proc_;
  const Suspender* suspender_;
  const UsageReader* usage_;
  LeaseQueue* queue_;
  const WaitTable* waits_;
  std::function<LeaseTransaction()> make_transaction_;
  CountWait count_wait_;
  Quotas quotas_;
  Wakeup wakeup_;
  // By first id.
  SingleFlight<void, std::string> tries_;
  // By first token.
  std::map<std::string, Backoff> backoffs_;
  std::set<ProcessKey> stopped_;
  // What each schedulable device had available at the last sample.
  std::map<std::string, uint64_t> sampled_bytes_;
  std::vector<Cleanup> listening_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_QUEUE_SCHEDULER_H_
