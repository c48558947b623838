#ifndef GPUKEEPER_SERVER_AGENT_WORKLOAD_POOLS_H_
#define GPUKEEPER_SERVER_AGENT_WORKLOAD_POOLS_H_

#include <vector>

#include "core/executor/pool_table.h"

namespace gpukeeper::agent {

// A device's pools, among them those that the workload has registered. It cannot unregister those
// while this lives.
struct WorkloadPools {
  explicit WorkloadPools(const cuda::Device& device);

  PoolTable table;
  std::vector<Cleanup> loans;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_WORKLOAD_POOLS_H_
