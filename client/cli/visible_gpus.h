#ifndef GPUKEEPER_CLIENT_CLI_VISIBLE_GPUS_H_
#define GPUKEEPER_CLIENT_CLI_VISIBLE_GPUS_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gpukeeper/v1/device_service.pb.h"

namespace gpukeeper::cli {

// The UUIDs of the GPUs that the driver shows this process, in nvidia-smi's order. In a container
// or a Slurm job, those can be fewer than the node has. Empty if the driver cannot be asked.
std::vector<std::string> ReadReachableGpus();

// The names of the node's `devices` on which a job of this process may run. Empty for all.
//
// Those are the `named` ones, which are as for ChooseGpu. Without any, they are those in
// `cuda_visible_devices`, whose numbers count among the `reachable` GPUs, as CUDA's do.
absl::StatusOr<std::vector<std::string>> ChooseVisibleGpus(
    std::span<const v1::Device> devices, const std::vector<std::string>& reachable,
    const std::vector<std::string>& named, const char* cuda_visible_devices);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_VISIBLE_GPUS_H_
