#ifndef GPUKEEPER_INTEGRATIONS_SLURM_JOB_LEASE_H_
#define GPUKEEPER_INTEGRATIONS_SLURM_JOB_LEASE_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "gpukeeper/client.h"

namespace gpukeeper::slurm {

struct Job {
  uint32_t id = 0;
  // Called only if the job has no lease yet.
  std::function<absl::StatusOr<uint64_t>()> read_size;
};

// Returns the token of the job's lease, which the first task to call makes on the GPU that Slurm
// has given it. It waits for room until `give_up`, and calls `say` once if it has to.
absl::StatusOr<std::string> JoinLease(const Client& daemon, const Job& job,
                                      std::chrono::steady_clock::time_point give_up,
                                      const std::function<void(const std::string&)>& say);

}  // namespace gpukeeper::slurm

#endif  // GPUKEEPER_INTEGRATIONS_SLURM_JOB_LEASE_H_
