#ifndef GPUKEEPER_SERVER_DAEMON_JOBS_PROC_READER_H_
#define GPUKEEPER_SERVER_DAEMON_JOBS_PROC_READER_H_

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "core/executor/suspension_mark.h"
#include "server/daemon/gpu/inventory.h"
#include "server/daemon/jobs/ancestry.h"
#include "server/daemon/jobs/identity.h"

namespace gpukeeper {

// The node's processes, read off the loop, since one that is stuck can block /proc.
class ProcReader {
 public:
  struct Options {
    std::filesystem::path pod_logs;
    // The operator's word that the driver's pids are those of the daemon's namespace.
    bool trust_pids = false;
  };

  // Whether to look up the names of users and pods.
  enum class Names { kWithout, kWith };
  // Viewers have a thread of their own, so that no number of them delays the rest.
  enum class Lane { kMain, kViewers };

  ProcReader(Loop& loop, const Inventory& inventory, Options options);

  // Fails with kUntrustedPid unless a pid means the same to the driver, the caller and the daemon.
  Async<> CheckPids() const;

  // As ReadStat.
  Async<ProcessIdentity> Resolve(ProcessKey wanted);
  // As ReadIdentity, with the start time.
  Async<std::map<pid_t, Result<ProcessIdentity>>> Identify(std::vector<ProcessKey> wanted,
                                                           Names names, Lane lane = Lane::kMain);

  // As SummarizeCommand. This file blocks on a process that is stuck in the driver, so it has a
  // thread of its own, and the result is empty while that is stuck.
  asio::awaitable<std::map<pid_t, std::string>> ReadCommandLines(std::vector<ProcessKey> processes);
  // By UID. For viewers.
  Async<std::map<std::string, PodName>> ReadPods();
  // As ReadJobProcesses.
  Async<std::map<std::string, ProcessKey>> FindJobProcesses();

  // From readings of the last second. A process that cannot be read is left out.
  asio::awaitable<std::map<pid_t, ProcessAncestry>> Trace(std::vector<pid_t> pids);
  // Whether Trace is giving up on /proc.
  bool stalled() const;

  // Those that have surely ended. Empty while pids are untrusted, when all would seem to have.
  asio::awaitable<std::set<ProcessKey>> FindEnded(std::set<ProcessKey> processes);

  // As MarkFile::OpenOf.
  Async<std::shared_ptr<MarkFile>> OpenMark(ProcessKey process);

  // The present, as ProcessKey::start counts.
  static uint64_t TicksNow();

 private:
  template <typename T, typename Reading>
  Async<T> Read(Lane lane, Reading reading);

  const Inventory* inventory_;
  Options options_;
  uint64_t pid_namespace_ = 0;
  std::chrono::system_clock::time_point boot_time_;
  std::string own_container_;
  std::map<pid_t, ProcessAncestry> ancestries_;
  Clock::time_point ancestries_since_;
  BlockingThread main_thread_;
  BlockingThread viewers_thread_;
  BlockingThread commands_thread_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_JOBS_PROC_READER_H_
