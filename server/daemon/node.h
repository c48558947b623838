#ifndef GPUKEEPER_SERVER_DAEMON_NODE_H_
#define GPUKEEPER_SERVER_DAEMON_NODE_H_

#include <filesystem>
#include <functional>
#include <string>
#include <utility>

#include "server/daemon/jobs/suspender.h"
#include "server/daemon/memory/lease_manager.h"
#include "server/daemon/memory/lease_reconciler.h"
#include "server/daemon/memory/lease_resizer.h"
#include "server/daemon/memory/lease_socket.h"
#include "server/daemon/memory/wait_scheduler.h"
#include "server/daemon/observe/event_log.h"

namespace gpukeeper {

// Builds the libraries that manage a node's memory, each after those that it uses. The daemon,
// --resume_all and tests share this wiring. No library is given the Node itself.
struct Node {
  struct Options {
    std::filesystem::path worker;
    ProcReader::Options proc;
    std::string instance_id;
    CountReclaimed count_reclaimed;
    QueueScheduler::CountWait count_wait = [](Clock::duration) {};
    Clock::duration unclaimed_timeout = std::chrono::minutes(10);
    std::string default_allow;
    JobSurveyor::Options lending;
  };

  // Opens the agents' two sockets, which the result removes. The second is beside `agent_socket`.
  Result<Cleanup> ListenForAgents(const std::filesystem::path& agent_socket);
  // Begins all that runs by itself, on the loop.
  void Start();
  // Lets a suspension's step end, ends the workers, saves, awaits `last`, and stops the loop.
  Async<> Stop(std::function<Async<>()> last = nullptr);

  Options options;
  const TimeSource& time;
  StateFile state_file;

  Loop loop{1};
  Records records{loop, std::move(state_file)};
  EventLog events{options.instance_id};
  Launcher launcher{loop, options.worker};
  Inventory inventory{loop, records};
  ProcReader proc{loop, inventory, options.proc};
  UserDirectory users{loop};
  Agents agents{loop, inventory, records, proc, options.default_allow};
  ProcessTable processes{loop, inventory, records, proc, agents};
  Holds holds{loop, launcher, agents};
  Admission admission{loop, time, inventory, records, proc, holds};
  XidListener xids{loop, records, std::bind_front(&EventLog::AddXid, &events)};
  Sampler sampler{loop, inventory, records, admission, xids};

  SuspensionTable suspensions{loop, time,   records,
                              proc, agents, std::bind_front(&EventLog::AddSuspension, &events)};
  Recovery recovery{loop, time, inventory, launcher, proc, suspensions};
  SuspendStep suspend_step{loop,     time, records,   inventory,   sampler,
                           launcher, proc, processes, suspensions, options.count_reclaimed};
  ResumeStep resume_step{records, sampler, launcher, proc, suspensions, recovery, admission};
  Suspender suspender{loop, time,        records,      inventory,   sampler,
                      proc, suspensions, suspend_step, resume_step, recovery};

  LeaseTable leases{time,  records,     inventory,
                    holds, suspensions, std::bind_front(&EventLog::AddLease, &events)};
  HolderFinder holders{records, proc, agents, leases};
  OnLendingNotice on_lending = std::bind_front(&EventLog::AddLending, &events);
  WaitTable waits{loop, records, inventory, proc, agents, suspensions, holds, on_lending};
  LeaseSocket lease_socket{loop, records, holds, leases, holders, waits};
  LeaseLoans loans{time, records, admission, holds, leases, options.unclaimed_timeout, on_lending};
  JobSurveyor surveyor{loop,      records, inventory, agents,          processes,
                       suspender, waits,   loans,     options.lending, on_lending};
  Preemptor preemptor{loop,      records, agents,   processes, admission,
                      suspender, waits,   surveyor, loans,     options.count_reclaimed,
                      on_lending};
  WaitScheduler wait_scheduler{loop,  records, proc,     admission, suspender,
                               waits, loans,   surveyor, preemptor, on_lending};
  LeaseResizer resizer{
      agents, processes, admission, holds, leases, preemptor, options.count_reclaimed};
  DeviceChooser chooser{inventory, sampler};
  UsageReader usage{loop, records, sampler, admission, users};
  LeaseQueue queue{time, records, leases};
  QueueScheduler scheduler{loop,
                           time,
                           records,
                           sampler,
                           holds,
                           proc,
                           suspender,
                           usage,
                           queue,
                           waits,
                           [this] {
                             return LeaseTransaction(loop, records, admission, holds, leases,
                                                     holders, chooser, preemptor);
                           },
                           options.count_wait};
  LeaseManager lease_manager{loop, records, leases, suspender, scheduler};
  LeaseReconciler lease_reconciler{loop,
                                   time,
                                   records,
                                   inventory,
                                   proc,
                                   admission,
                                   holds,
                                   leases,
                                   holders,
                                   queue,
                                   options.unclaimed_timeout};
};

// The worker's program, from the package that this one is in.
Result<std::filesystem::path> FindWorker();

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_NODE_H_
