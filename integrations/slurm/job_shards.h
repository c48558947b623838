#ifndef GPUKEEPER_INTEGRATIONS_SLURM_JOB_SHARDS_H_
#define GPUKEEPER_INTEGRATIONS_SLURM_JOB_SHARDS_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace gpukeeper::slurm {

// How many shards a job has on a node, or 0. It asks slurmctld, since SLURM_SHARDS_ON_NODE is the
// step's count, or is left from the job that has submitted this one.
absl::StatusOr<uint64_t> ReadJobShards(const std::string& scontrol, uint32_t job_id,
                                       const std::string& node);

}  // namespace gpukeeper::slurm

#endif  // GPUKEEPER_INTEGRATIONS_SLURM_JOB_SHARDS_H_
