#ifndef GPUKEEPER_SERVER_AGENT_RECLAIMER_H_
#define GPUKEEPER_SERVER_AGENT_RECLAIMER_H_

#include <chrono>
#include <vector>

#include "core/cuda/device.h"
#include "server/agent/timed_task.h"

namespace gpukeeper::agent {

// A device on which the workload had a primary context a moment ago.
struct ActiveDevice {
  const cuda::Device* device;
  cuda::DeviceProperties properties;
};

// Gives back what the workload's allocators keep unused. For one thread.
class Reclaimer {
 public:
  struct Request {
    std::vector<ActiveDevice> devices;
    // Those and all other active ones, since PyTorch frees on all at once.
    std::vector<ActiveDevice> all_devices;
    bool dry_run;
    bool may_synchronize;
  };

  // A source that fails or stalls gets a note, and the others are still tried.
  std::vector<Release> Run(const Request& request, std::chrono::steady_clock::time_point deadline);

 private:
  TimedTask callbacks_;
  TimedTask python_;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_RECLAIMER_H_
