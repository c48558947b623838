#ifndef GPUKEEPER_SERVER_DAEMON_JOBS_RECLAIM_H_
#define GPUKEEPER_SERVER_DAEMON_JOBS_RECLAIM_H_

#include <optional>
#include <string>
#include <vector>

#include "server/daemon/jobs/process_table.h"

namespace gpukeeper {

// What one process gave back, or in a dry run could at most.
struct Reclaimed {
  ProcessKey process;
  uint64_t released_bytes = 0;
  std::vector<Release> releases;
  // By NVML.
  std::optional<uint64_t> before_used_bytes;
  std::optional<uint64_t> after_used_bytes;
  // Why nothing was released, if it was asked.
  std::string note;
  // Why it was not asked, or did not answer.
  std::optional<Error> error;
};

struct ReclaimOptions {
  // Above what an agent that is running takes.
  static constexpr std::chrono::seconds kReleaseTimeout{15};
  static ReclaimOptions Estimate() { return {true, Clock::now() + Agent::kTimeout}; }
  static ReclaimOptions Release() { return {false, Clock::now() + kReleaseTimeout}; }

  bool dry_run;
  Deadline deadline;
};

// Told of memory that was given back on a GPU, for the metrics.
using CountReclaimed = std::function<void(const std::string& gpu, uint64_t bytes)>;

// Whether it may be asked without having been named.
Result<> CheckCanBeAsked(const ProcessStatus& process);

// For an agent that has just described its workload. An empty `gpu` is all of them.
Async<Reclaimed> ReclaimAsDescribed(const ProcessTable& table, std::shared_ptr<Agent> agent,
                                    std::string gpu, ReclaimOptions options);

// On all of the process's GPUs.
Async<Reclaimed> ReclaimFromProcess(const ProcessTable& table, std::shared_ptr<Agent> agent,
                                    ReclaimOptions options);

// Asks at once all those on the GPU that allow it and pass `check`, and lists the others with an
// error. It answers before the deadline whatever they do.
Async<std::vector<Reclaimed>> ReclaimFromGpu(Loop& loop, const ProcessTable& table, std::string gpu,
                                             ReclaimOptions options,
                                             std::function<Result<>(const ProcessIdentity&)> check);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_JOBS_RECLAIM_H_
