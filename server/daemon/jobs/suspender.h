#ifndef GPUKEEPER_SERVER_DAEMON_JOBS_SUSPENDER_H_
#define GPUKEEPER_SERVER_DAEMON_JOBS_SUSPENDER_H_

#include <map>

#include "server/daemon/jobs/recovery.h"
#include "server/daemon/jobs/resume_step.h"
#include "server/daemon/jobs/suspend_step.h"

namespace gpukeeper {

// Does one thing at a time to each process, and sees every suspension to its end. Work outlasts
// its caller's deadline.
class Suspender {
 public:
  Suspender(Loop& loop, const TimeSource& time, const Records& records, const Inventory& inventory,
            const Sampler& sampler, ProcReader& proc, SuspensionTable& table, SuspendStep& suspend,
            ResumeStep& resume, Recovery& recovery)
      : loop_(&loop),
        time_(&time),
        records_(&records),
        inventory_(&inventory),
        sampler_(&sampler),
        proc_(&proc),
        table_(&table),
        suspend_(&suspend),
        resume_(&resume),
        recovery_(&recovery),
        work_(loop) {}

  // Keys have their start. Each call joins one like it, and waits for any other.
  Async<Suspended> Suspend(ProcessKey process, SuspendOptions options, Deadline deadline);
  Async<> Resume(ProcessKey process, Deadline deadline);

  // Refuses new suspensions for that long, and waits for those under way.
  Async<> BlockFor(Clock::duration duration, Deadline deadline);

  // The dry runs.
  Async<Suspended> CheckSuspend(ProcessKey process) const;
  Async<> CheckResume(ProcessKey process) const;

  // Never ends. Recovers what a crash has left, and resumes what is due.
  Async<> Run();

  struct Sweep {
    std::map<ProcessKey, Result<>> results;
    // Why there may be more.
    std::string missed;
  };
  // In place of Run. Tries once to resume every marked process.
  asio::awaitable<Sweep> ResumeAll();

  // Begins no further step, and waits for those under way.
  asio::awaitable<void> Shutdown();
  Result<> CheckNotStopping() const;

 private:
  enum class Kind { kSuspend, kResume, kSettle };
  // After each piece of work on a process, Run leaves it alone for a while.
  struct LastWork {
    Kind kind = Kind::kSettle;
    // When its state last changed, or was confirmed.
    Clock::time_point since;
    Clock::time_point until;
  };

  Async<Suspended> JoinOrStart(ProcessKey process, Kind kind, SuspendOptions options,
                               Deadline deadline);
  SharedFuture<Suspended> Start(const ProcessKey& process, Kind kind, SuspendOptions options);
  Async<Suspended> Perform(ProcessKey process, Kind kind, SuspendOptions options);
  Async<Suspended> RunSuspend(ProcessKey process, SuspendOptions options);
  Async<> RunResume(ProcessKey process);
  // Fails for a FAILED process, and for one in doubt or in motion. Null for one that runs.
  Result<const SuspensionRecord*> FindAtRest(const ProcessKey& process) const;
  Result<> CheckNotBlocked() const;
  bool IsInDoubt(const ProcessKey& process) const;
  Async<> AdoptMarked();
  void Reconcile(const SuspensionRecord& suspension);

  Loop* loop_;
  const TimeSource* time_;
  const Records* records_;
  const Inventory* inventory_;
  const Sampler* sampler_;
  ProcReader* proc_;
  SuspensionTable* table_;
  SuspendStep* suspend_;
  ResumeStep* resume_;
  Recovery* recovery_;
  SingleFlight<Suspended, ProcessKey> work_;
  std::map<ProcessKey, LastWork> last_work_;
  Wakeup wakeup_;
  Clock::time_point blocked_until_;
  bool stopping_ = false;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_JOBS_SUSPENDER_H_
