#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_PREEMPTOR_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_PREEMPTOR_H_

#include <string>

#include "server/daemon/jobs/suspender.h"
#include "server/daemon/memory/admission.h"
#include "server/daemon/memory/lease_table.h"
#include "server/daemon/memory/preemption_plan.h"
#include "server/daemon/store/record_types.h"

namespace gpukeeper {

// Takes memory from other processes for a lease, as far as both sides allow.
class Preemptor {
 public:
  struct Survey {
    PreemptionSources sources;
    // Sentences on why processes were passed over.
    std::string notes;
  };

  Preemptor(Loop& loop, const Records& records, const Agents& agents, const ProcessTable& processes,
            Admission& admission, LeaseTable& table, Suspender& suspender,
            CountReclaimed count_reclaimed)
      : loop_(&loop),
        records_(&records),
        agents_(&agents),
        processes_(&processes),
        admission_(&admission),
        table_(&table),
        suspender_(&suspender),
        count_reclaimed_(std::move(count_reclaimed)) {}

  // One request at a time makes room on a GPU, or each would make it for the other too. Take these
  // locks before Admission's.
  GpuLocks& locks() { return locks_; }

  // Whether the request has leave to take anything, or a priority that gives it.
  bool MayMakeRoom(const LeaseRequest& request) const;
  // Changes nothing.
  Async<Survey> FindSources(std::string gpu, LeaseRequest request) const;

  // For a PENDING lease, in which it notes each step. It plans anew after each, since a process may
  // give more or less than it said.
  Async<> MakeRoom(LeaseRecord lease, Survey survey);

 private:
  bool MayOutrank(const LeaseRequest& request) const;
  // The highest of its leases', or 0 without one.
  int32_t PriorityOf(const ProcessKey& process) const;
  asio::awaitable<void> AddReclaimable(std::string gpu, const LeaseRequest& request,
                                       const ProcessList& list, Survey& survey) const;
  // Returns those that can be suspended.
  asio::awaitable<std::vector<PreemptionSources::Victim>> CheckVictims(
      std::vector<ProcessKey> processes, const ProcessList& list, Survey& survey) const;
  Async<PreemptionSources::ReclaimSource> EstimateReclaim(std::string gpu,
                                                          ProcessStatus process) const;
  // These return the bytes that were freed.
  Async<uint64_t> TakeStep(const LeaseRecord& lease, PlannedStep planned);
  Async<uint64_t> Reclaim(std::string gpu, PlannedStep planned) const;

  Loop* loop_;
  const Records* records_;
  const Agents* agents_;
  const ProcessTable* processes_;
  Admission* admission_;
  LeaseTable* table_;
  Suspender* suspender_;
  CountReclaimed count_reclaimed_;
  GpuLocks locks_;
};

// Fails with kLeaseFailed once a lease that was PENDING has been deleted.
Result<> CheckStillWanted(const LeaseTable& table, const LeaseRecord& lease);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_PREEMPTOR_H_
