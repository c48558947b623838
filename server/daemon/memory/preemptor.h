#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_PREEMPTOR_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_PREEMPTOR_H_

#include <functional>
#include <string>
#include <vector>

#include "server/daemon/jobs/agents.h"
#include "server/daemon/jobs/process_table.h"
#include "server/daemon/jobs/reclaim.h"
#include "server/daemon/jobs/suspender.h"
#include "server/daemon/memory/admission.h"
#include "server/daemon/memory/job_surveyor.h"
#include "server/daemon/memory/lease_loans.h"
#include "server/daemon/memory/lease_table.h"
#include "server/daemon/memory/lending_notice.h"
#include "server/daemon/memory/preemption_plan.h"

namespace gpukeeper {

// Takes memory from other processes, as far as both sides allow.
class Preemptor {
 public:
  struct Survey {
    PreemptionSources sources;
    // Sentences on why processes were passed over.
    std::string notes;
  };

  Preemptor(Loop& loop, const Records& records, const Agents& agents, const ProcessTable& processes,
            Admission& admission, Suspender& suspender, const WaitTable& waits,
            JobSurveyor& surveyor, LeaseLoans& loans, CountReclaimed count_reclaimed,
            OnLendingNotice on_notice)
      : loop_(&loop),
        records_(&records),
        agents_(&agents),
        processes_(&processes),
        admission_(&admission),
        suspender_(&suspender),
        waits_(&waits),
        surveyor_(&surveyor),
        loans_(&loans),
        count_reclaimed_(std::move(count_reclaimed)),
        on_notice_(std::move(on_notice)) {}

  // One request at a time makes room on a GPU, or each would make it for the other too. Take these
  // locks before Admission's.
  GpuLocks& locks() { return locks_; }

  // Whether the request has leave or the priority to take from busy jobs.
  bool MayDisturb(const LeaseRequest& request) const;
  // Whether it has that, or some job may lend.
  bool MayMakeRoom(const LeaseRequest& request) const {
    return MayDisturb(request) || surveyor_->MayFindAny();
  }

  // These two take nothing.
  Async<Survey> FindSources(std::string gpu, LeaseRequest request) const;
  // For the growth of a lease, which is given as it is to be.
  Async<Survey> FindSourcesToGrow(const LeaseRecord& lease) const;

  // It plans anew after each step, since a process may give more or less than it said. The room
  // must be reserved already, by a PENDING lease or by Admission::KeepRoom.
  Async<> MakeRoom(std::string gpu, Demand demand, Survey survey, CheckWanted check_wanted,
                   std::function<void(const RoomStep&)> on_step);

 private:
  bool MayOutrank(const LeaseRequest& request) const;
  Async<Survey> FindLenders(std::string gpu, Demand demand) const;
  asio::awaitable<void> AddReclaimable(std::string gpu, const LeaseRequest& request,
                                       const ProcessList& list, Survey& survey) const;
  // Returns those that can be suspended.
  asio::awaitable<std::vector<PreemptionSources::Victim>> CheckVictims(
      std::vector<ProcessKey> processes, Cause cause, const ProcessList& list,
      Survey& survey) const;

  // These return the bytes that were freed.
  Async<uint64_t> TakeStep(std::string gpu, const Demand& demand, PlannedStep planned,
                           CheckWanted check_wanted);
  Async<uint64_t> Reclaim(std::string gpu, PlannedStep planned) const;
  Async<uint64_t> Suspend(std::string gpu, const Demand& demand, PlannedStep planned,
                          CheckWanted check_wanted);

  Loop* loop_;
  const Records* records_;
  const Agents* agents_;
  const ProcessTable* processes_;
  Admission* admission_;
  Suspender* suspender_;
  const WaitTable* waits_;
  JobSurveyor* surveyor_;
  LeaseLoans* loans_;
  CountReclaimed count_reclaimed_;
  OnLendingNotice on_notice_;
  GpuLocks locks_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_PREEMPTOR_H_
