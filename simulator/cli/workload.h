#ifndef GPUKEEPER_SIMULATOR_CLI_WORKLOAD_H_
#define GPUKEEPER_SIMULATOR_CLI_WORKLOAD_H_

#include <chrono>
#include <cstdint>
#include <expected>
#include <string>

namespace gpukeeper::sim {

struct WorkloadOptions {
  int device = 0;
  uint64_t live_bytes = 0;
  uint64_t cached_bytes = 0;
  // How often it reads its data, as a server does for a request. 0 for never.
  std::chrono::milliseconds period{};
};

// Plays an idle job on whichever driver is on the library path: it holds live data and a pool's
// cache until SIGTERM or SIGINT, then checks that data.
std::expected<void, std::string> RunWorkload(const WorkloadOptions& options);

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_SIMULATOR_CLI_WORKLOAD_H_
