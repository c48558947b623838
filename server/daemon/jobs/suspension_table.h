#ifndef GPUKEEPER_SERVER_DAEMON_JOBS_SUSPENSION_TABLE_H_
#define GPUKEEPER_SERVER_DAEMON_JOBS_SUSPENSION_TABLE_H_

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "server/daemon/jobs/agents.h"
#include "server/daemon/jobs/proc_reader.h"
#include "server/daemon/runtime/time_source.h"
#include "server/daemon/store/records.h"

namespace gpukeeper {

// Makes every change to the stored suspensions, and reports each new state.
class SuspensionTable {
 public:
  using OnNewState = std::function<void(const SuspensionRecord&, const std::string& message)>;

  SuspensionTable(Loop& loop, const TimeSource& time, Records& records, ProcReader& proc,
                  const Agents& agents, OnNewState on_new_state)
      : loop_(&loop),
        time_(&time),
        records_(&records),
        proc_(&proc),
        agents_(&agents),
        on_new_state_(std::move(on_new_state)) {}

  // Null if the process has none. Valid until that suspension ends.
  const SuspensionRecord* Find(const ProcessKey& process) const {
    return records_->suspension(process);
  }

  void Begin(SuspensionRecord suspension);
  // Does nothing if the process has no suspension.
  void Change(const ProcessKey& process, const std::function<void(SuspensionRecord&)>& change);
  // For a process that runs again. `error` is why, if nobody asked for that.
  asio::awaitable<void> End(ProcessKey process, std::optional<Error> error = {});
  // For a process that runs. It opens the barrier too. An agent that does not answer is asked again
  // in the background, for as long as its process lives.
  asio::awaitable<void> RemoveMark(ProcessKey process);
  void ForgetEndedProcess(const ProcessKey& process);
  // Makes the suspensions that made room for a lease due now.
  void MakeDue(const std::string& lease_id);

 private:
  void Announce(const SuspensionRecord& suspension) const;
  Async<> TryRemoveMark(ProcessKey process);

  Loop* loop_;
  const TimeSource* time_;
  Records* records_;
  ProcReader* proc_;
  const Agents* agents_;
  OnNewState on_new_state_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_JOBS_SUSPENSION_TABLE_H_
