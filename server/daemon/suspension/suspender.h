#ifndef GPUKEEPER_SERVER_DAEMON_SUSPENSION_SUSPENDER_H_
#define GPUKEEPER_SERVER_DAEMON_SUSPENSION_SUSPENDER_H_

#include <map>

#include "server/daemon/suspension/recovery.h"
#include "server/daemon/suspension/suspend.h"

namespace gpukeeper {

// Does one thing at a time to each process, and sees every suspension to its end. Work outlasts
// its caller's deadline.
class Suspender {
 public:
  explicit Suspender(const Facilities& node) : node_(&node), recovery_(node) {}

  // Keys have their start. Each call joins one like it, and waits for any other.
  Async<Suspended> Suspend(ProcessKey process, SuspendOptions options, Deadline deadline);
  Async<> Resume(ProcessKey process, Deadline deadline);

  // The dry runs.
  Async<Suspended> CheckSuspend(ProcessKey process) const;
  Async<> CheckResume(ProcessKey process) const;

  // Never ends. Recovers what a crash has left, and resumes what is due.
  Async<> Patrol();

  struct Sweep {
    std::map<ProcessKey, Result<>> results;
    // Why there may be more.
    std::string missed;
  };
  // In place of Patrol. Tries once to resume every marked process.
  asio::awaitable<Sweep> ResumeAll();

  // Begins no further step, and waits for those under way.
  asio::awaitable<void> Shutdown();
  Result<> CheckNotStopping() const;

 private:
  enum class Kind { kSuspend, kResume, kSettle };
  struct Work {
    Kind kind;
    Promise<Suspended> outcome;
  };
  // The patrol leaves a process alone for a while after each piece of work.
  struct Rest {
    // When its state last changed, or was confirmed.
    Clock::time_point since;
    Clock::time_point until;
  };

  Async<Suspended> JoinOrStart(ProcessKey process, Kind kind, SuspendOptions options,
                               Deadline deadline);
  Promise<Suspended> Start(const ProcessKey& process, Kind kind, SuspendOptions options);
  Async<Suspended> Run(ProcessKey process, Kind kind, SuspendOptions options);
  Async<Suspended> RunSuspend(ProcessKey process, SuspendOptions options);
  Async<> RunResume(ProcessKey process);
  // Fails for a FAILED process, and for one in doubt or in motion. Null for one that runs.
  Result<const SuspensionRecord*> FindAtRest(const ProcessKey& process) const;
  bool IsInDoubt(const ProcessKey& process) const;
  Async<> AdoptMarked();
  void Tend(const SuspensionRecord& suspension);

  const Facilities* node_;
  Recovery recovery_;
  std::map<ProcessKey, Work> work_;
  std::map<ProcessKey, Rest> rests_;
  Bell bell_;
  bool stopping_ = false;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_SUSPENSION_SUSPENDER_H_
