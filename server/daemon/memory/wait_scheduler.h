#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_WAIT_SCHEDULER_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_WAIT_SCHEDULER_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/daemon/memory/admission.h"
#include "server/daemon/memory/job_surveyor.h"
#include "server/daemon/memory/lease_loans.h"
#include "server/daemon/memory/lending_notice.h"
#include "server/daemon/memory/lending_plan.h"
#include "server/daemon/memory/preemptor.h"
#include "server/daemon/memory/wait_table.h"
#include "server/daemon/runtime/single_flight.h"

namespace gpukeeper {

// Carries out what DecideWaits says: makes room for allocations, and wakes sleepers. While nobody
// waits, it gives leases back what they have lent.
class WaitScheduler {
 public:
  WaitScheduler(Loop& loop, Records& records, ProcReader& proc, Admission& admission,
                Suspender& suspender, WaitTable& waits, LeaseLoans& loans, JobSurveyor& surveyor,
                Preemptor& preemptor, OnLendingNotice on_notice);

  // Never ends.
  Async<> Run();

 private:
  using Entries = std::vector<std::shared_ptr<WaitTable::Entry>>;

  Async<> RunRound(std::string gpu);
  // Leaves out those that are stopped, or whose last try has just failed.
  asio::awaitable<Entries> FindReady(std::string gpu) const;
  // A suspension that a plan counts on has been checked, unless it is the only step.
  asio::awaitable<std::vector<WaitVerdict>> Decide(std::string gpu, const MemorySnapshot& snapshot,
                                                   const Entries& entries);
  void Tell(WaitTable::Entry& entry, const WaitVerdict& verdict, const MemorySnapshot& snapshot);
  void AnnounceFailure(const WaitTable::Entry& entry, std::string_view why) const;
  Async<> Serve(std::shared_ptr<WaitTable::Entry> entry, WaitVerdict verdict);
  Async<> Wake(std::string gpu, ProcessKey process);

  Records* records_;
  ProcReader* proc_;
  Admission* admission_;
  Suspender* suspender_;
  WaitTable* waits_;
  LeaseLoans* loans_;
  JobSurveyor* surveyor_;
  Preemptor* preemptor_;
  OnLendingNotice on_notice_;
  // By GPU.
  SingleFlight<void, std::string> rounds_;
  Wakeup wakeup_;
  std::vector<Cleanup> listening_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_WAIT_SCHEDULER_H_
