#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_JOB_SURVEYOR_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_JOB_SURVEYOR_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/daemon/jobs/agents.h"
#include "server/daemon/jobs/process_table.h"
#include "server/daemon/jobs/suspender.h"
#include "server/daemon/memory/lease_loans.h"
#include "server/daemon/memory/lending_notice.h"
#include "server/daemon/memory/lending_plan.h"
#include "server/daemon/memory/wait_table.h"

namespace gpukeeper {

// Finds out which jobs are idle and what each could give, and remembers their turns and failures.
class JobSurveyor {
 public:
  // docs/daemon.md explains these, as flags.
  struct Options {
    Clock::duration idle_after = std::chrono::seconds(2);
    Clock::duration time_slice = std::chrono::seconds(30);
  };

  JobSurveyor(Loop& loop, const Records& records, const Inventory& inventory, const Agents& agents,
              const ProcessTable& processes, const Suspender& suspender, const WaitTable& waits,
              const LeaseLoans& loans, Options options, OnLendingNotice on_notice)
      : loop_(&loop),
        records_(&records),
        inventory_(&inventory),
        agents_(&agents),
        processes_(&processes),
        suspender_(&suspender),
        waits_(&waits),
        loans_(&loans),
        options_(options),
        on_notice_(std::move(on_notice)) {}

  // False if no survey could find anything. It takes no reading.
  bool MayFindAny() const;
  // Disturbs no busy job.
  asio::awaitable<LendingFacts> Survey(std::string gpu, const MemorySnapshot& snapshot);
  // For an agent that has just described its workload.
  Async<PreemptionSources::ReclaimSource> EstimateReclaim(std::string gpu,
                                                          std::shared_ptr<Agent> agent) const;
  // Tries a dry run of a suspension on those that have never passed one. Returns whether all pass.
  asio::awaitable<bool> Verify(std::string gpu, std::vector<ProcessKey> processes);
  Async<> CheckStillIdle(ProcessKey process) const;

  // Whether it allows a suspension, and none has lately been refused or kept failing.
  bool CanSleep(const ProcessKey& process) const;
  // As in JobFacts and RoomWait.
  bool HasJustFailed(const ProcessKey& process) const {
    return Clock::now() < MemoOf(process).failure_end;
  }
  uint64_t FormerBytes(const ProcessKey& process) const { return MemoOf(process).former_bytes; }
  void SetFormerBytes(const ProcessKey& process, uint64_t bytes) {
    memos_[process].former_bytes = bytes;
  }
  // Sentences on those of the GPU's processes that have failed lately.
  std::string ExplainFailures(const MemorySnapshot& snapshot) const;

  // `took` is zero for a dry run.
  void NoteSuspension(const std::string& gpu, const ProcessKey& process, const Result<>& outcome,
                      Clock::duration took);
  // One that has given less than it said is not asked again until its next CUDA call, or for a
  // while.
  void NoteReclaim(const ProcessKey& process, bool gave_less);
  void NoteBorrowed(const ProcessKey& process) { memos_[process].has_borrowed = true; }
  // For a process that has been given room. `exchange` is how long jobs stood still for that.
  void NoteServed(const ProcessKey& process, bool begins_turn, Clock::duration exchange);

 private:
  struct Memo {
    std::optional<Clock::time_point> turn_end;
    Clock::time_point served_at;
    bool is_verified = false;
    bool has_borrowed = false;
    std::optional<Error> failure;
    Clock::time_point failure_end;
    int failures_in_a_row = 0;
    uint64_t former_bytes = 0;
    // The last estimate. It holds until `caches_end`, or a CUDA call after `caches_time`.
    PreemptionSources::ReclaimSource caches;
    Clock::time_point caches_time;
    Clock::time_point caches_end;
  };

  Memo MemoOf(const ProcessKey& process) const;
  Async<JobFacts> Ask(std::shared_ptr<Agent> agent) const;
  // Those with work on the GPU are not idle, whenever their last call was.
  asio::awaitable<void> MarkWorking(std::string gpu, std::vector<JobFacts>& jobs) const;
  Async<JobFacts> WithCaches(std::string gpu, JobFacts job);

  Loop* loop_;
  const Records* records_;
  const Inventory* inventory_;
  const Agents* agents_;
  const ProcessTable* processes_;
  const Suspender* suspender_;
  const WaitTable* waits_;
  const LeaseLoans* loans_;
  Options options_;
  OnLendingNotice on_notice_;
  std::map<ProcessKey, Memo> memos_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_JOB_SURVEYOR_H_
