#ifndef GPUKEEPER_SERVER_DAEMON_JOBS_SUSPEND_STEP_H_
#define GPUKEEPER_SERVER_DAEMON_JOBS_SUSPEND_STEP_H_

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "server/daemon/gpu/sampler.h"
#include "server/daemon/jobs/checkpointer.h"
#include "server/daemon/jobs/process_table.h"
#include "server/daemon/jobs/reclaim.h"
#include "server/daemon/jobs/suspension_table.h"
#include "server/daemon/workers/launcher.h"

namespace gpukeeper {

// Called between the parts of a step. An error ends the work there.
using CheckWanted = std::function<Result<>()>;

struct SuspendOptions {
  std::optional<std::chrono::nanoseconds> max_duration;
  std::chrono::milliseconds lock_timeout = std::chrono::seconds(10);
  // The PENDING lease that it makes room for.
  std::string lease_id;
  // As in SuspensionRecord.
  bool asleep = false;
  // Move its caches too if the host can take them, as for a busy job, which would fill them again.
  bool keeps_caches = false;
  CheckWanted check_wanted = [] { return Result<>(); };
};

struct Suspended {
  uint64_t released_bytes = 0;
  uint64_t moved_bytes = 0;
};

// Fails with `refusal` where moving memory would put a process at risk. A cordon is no obstacle.
Result<> CheckGpuIsSound(const Health& health, Reason refusal);

// Checks that a running process can be suspended without harm, and moves its memory to the host.
class SuspendStep {
 public:
  SuspendStep(Loop& loop, const TimeSource& time, Records& records, const Inventory& inventory,
              const Sampler& sampler, Launcher& launcher, ProcReader& proc,
              const ProcessTable& processes, SuspensionTable& table, CountReclaimed count_reclaimed)
      : loop_(&loop),
        time_(&time),
        records_(&records),
        inventory_(&inventory),
        sampler_(&sampler),
        launcher_(&launcher),
        proc_(&proc),
        processes_(&processes),
        table_(&table),
        count_reclaimed_(std::move(count_reclaimed)) {}

  // What it would free. Fails with kNotSuspendable, or with why the process cannot be asked.
  Async<Suspended> Estimate(ProcessKey process) const;
  // If it fails and leaves a record, only the driver knows the process's state.
  Async<Suspended> Run(ProcessKey process, SuspendOptions options, CheckWanted check_wanted);

 private:
  struct Candidate {
    std::shared_ptr<Agent> agent;
    std::string gpu;
    uint64_t used_bytes = 0;
    // The part of that which its caches would give back.
    uint64_t cached_bytes = 0;
  };
  struct Attempt {
    ProcessKey process;
    SuspendOptions options;
    CheckWanted check_wanted;
    Checkpointer driver;
    Candidate candidate;
    bool may_be_locked = false;
  };

  // These change nothing.
  Async<Candidate> Examine(ProcessKey process, Checkpointer& driver) const;

  // Both count the other suspensions that are under way.
  Result<> CheckHostCanTake(const ProcessKey& process, uint64_t bytes) const;
  Async<> CheckPodCanTake(const Attempt& attempt, uint64_t bytes) const;
  Async<uint64_t> ReadSize(const Attempt& attempt) const;
  Async<> AwaitSaved() const;

  Async<Suspended> MoveToHost(Attempt& attempt);
  // Returns the bytes that were released.
  Async<uint64_t> ReleaseCaches(const Attempt& attempt) const;
  Async<uint64_t> LockAtCheckedSize(Attempt& attempt);
  Async<> Lock(Attempt& attempt, uint64_t bytes);
  void SetFrozen(const Attempt& attempt, bool frozen, uint64_t bytes);

  Loop* loop_;
  const TimeSource* time_;
  Records* records_;
  const Inventory* inventory_;
  const Sampler* sampler_;
  Launcher* launcher_;
  ProcReader* proc_;
  const ProcessTable* processes_;
  SuspensionTable* table_;
  CountReclaimed count_reclaimed_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_JOBS_SUSPEND_STEP_H_
