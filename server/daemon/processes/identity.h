#ifndef GPUKEEPER_SERVER_DAEMON_PROCESSES_IDENTITY_H_
#define GPUKEEPER_SERVER_DAEMON_PROCESSES_IDENTITY_H_

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>

#include "core/base/error.h"
#include "server/daemon/processes/container.h"

namespace gpukeeper {

// One process for good, unlike a pid.
struct ProcessKey {
  pid_t pid = 0;
  // In clock ticks since the machine booted. A request may leave it out.
  std::optional<uint64_t> start;

  // "4242-91733" or "4242".
  static Result<ProcessKey> Parse(std::string_view text);
  std::string Format() const;

  auto operator<=>(const ProcessKey&) const = default;
};

// What the kernel and the kubelet say of a process.
struct ProcessIdentity {
  ProcessKey key;
  // In the process's own pid namespace.
  std::optional<pid_t> container_pid;
  std::string command;
  bool stopped = false;
  std::optional<uid_t> user_id;
  Container container;
  // ReadIdentity leaves these three for its caller.
  std::chrono::system_clock::time_point start_time;
  std::string user;
  PodName pod;
};

// These read `proc`, and fail with kNotFound if the process has ended or its pid is another's.
// The first reads only the key, the command and `stopped`. `node` is as for ParseCgroups.
Result<ProcessIdentity> ReadStat(const std::string& proc, ProcessKey wanted);
Result<ProcessIdentity> ReadIdentity(const std::string& proc, ProcessKey wanted,
                                     std::string_view node = "");

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_PROCESSES_IDENTITY_H_
