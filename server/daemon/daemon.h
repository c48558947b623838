#ifndef GPUKEEPER_SERVER_DAEMON_DAEMON_H_
#define GPUKEEPER_SERVER_DAEMON_DAEMON_H_

#include <filesystem>
#include <string>

#include "server/daemon/api/access/access_files.h"
#include "server/daemon/hosted/registry.h"
#include "server/daemon/jobs/proc_reader.h"
#include "server/daemon/listen_address.h"
#include "server/daemon/memory/job_surveyor.h"

namespace gpukeeper {

// docs/daemon.md explains these, as flags.
struct DaemonOptions {
  std::optional<ListenAddress> listen;
  std::optional<ListenAddress> http_listen;
  std::optional<AccessFiles::Paths> access;
  std::chrono::milliseconds max_connection_age;
  std::filesystem::path runtime_dir;
  std::filesystem::path state_dir;
  // Empty for none.
  std::filesystem::path quotas;
  bool user_socket = true;
  bool healthz_needs_driver = false;
  Clock::duration unclaimed_timeout;
  std::string default_allow;
  JobSurveyor::Options lending;
  std::string node_name;
  ContextRegistry::Options contexts;
  ProcReader::Options proc;
};

// Serves until SIGTERM or SIGINT, and then ends the process. Returns only if it cannot start.
Error Serve(const DaemonOptions& options);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_DAEMON_H_
