#ifndef GPUKEEPER_SERVER_DAEMON_JOBS_IDENTITY_H_
#define GPUKEEPER_SERVER_DAEMON_JOBS_IDENTITY_H_

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "core/base/error.h"
#include "server/daemon/jobs/container.h"
#include "server/daemon/store/process_key.h"

namespace gpukeeper {

// What the kernel and the kubelet say of a process.
struct ProcessIdentity {
  ProcessKey key;
  // In the process's own pid namespace.
  std::optional<pid_t> container_pid;
  std::string command;
  bool stopped = false;
  // It has ended, and only waits to be reaped.
  bool zombie = false;
  pid_t parent = 0;
  std::optional<uid_t> user_id;
  Container container;
  // ReadIdentity leaves these three for its caller.
  std::chrono::system_clock::time_point start_time;
  std::string user;
  PodName pod;
};

// These read `proc`, and fail with kNotFound if the process has ended or its pid is another's.
// The first reads only the key, the command, the state and the parent. `node` is as for
// ParseCgroups.
Result<ProcessIdentity> ReadStat(const std::string& proc, ProcessKey wanted);
Result<ProcessIdentity> ReadIdentity(const std::string& proc, ProcessKey wanted,
                                     std::string_view node = "");

// The job of which a slurmstepd runs a step. 0 for any other process.
uint32_t ReadSlurmJobOf(const std::string& proc, const ProcessIdentity& process);

// By Holder::JobKey, the oldest living process of each pod, and the oldest slurmstepd of each Slurm
// job. It reads every process.
std::map<std::string, ProcessKey> ReadJobProcesses(const std::string& proc, std::string_view node);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_JOBS_IDENTITY_H_
