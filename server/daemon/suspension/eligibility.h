#ifndef GPUKEEPER_SERVER_DAEMON_SUSPENSION_ELIGIBILITY_H_
#define GPUKEEPER_SERVER_DAEMON_SUSPENSION_ELIGIBILITY_H_

#include <memory>
#include <string>
#include <utility>

#include "server/daemon/suspension/checkpointer.h"

namespace gpukeeper {

// A process that can be suspended without harm, as far as can be told.
struct Candidate {
  std::shared_ptr<Agent> agent;
  std::string gpu;
  uint64_t used_bytes = 0;
  // The part of that which its caches would give back.
  uint64_t cached_bytes = 0;
};

// Changes nothing. Fails with kNotSuspendable, or with why it cannot be asked.
Async<Candidate> Examine(const Facilities& node, ProcessKey process, Checkpointer& driver);

// The GPU and the bytes of a process that uses just one, in a way that the driver can suspend.
Result<std::pair<std::string, uint64_t>> SoleGpuOf(const ProcessStatus& process);

// Counts the other suspensions that are under way.
Result<> CheckHostCanTake(const Facilities& node, const ProcessKey& process, uint64_t bytes);

// Fails with `refusal` where moving memory would put a process at risk. A cordon is no obstacle.
Result<> CheckGpuIsSound(const Facilities& node, const std::string& gpu, Reason refusal);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_SUSPENSION_ELIGIBILITY_H_
