#ifndef GPUKEEPER_CLIENT_CLI_QUEUE_WAIT_H_
#define GPUKEEPER_CLIENT_CLI_QUEUE_WAIT_H_

#include <chrono>
#include <vector>

#include "client/cli/invocation.h"

namespace gpukeeper::cli {

// Waits for leases that a create call has returned as QUEUED, and shows their place as it changes.
// Returns them as granted, with their tokens. They leave the queue after `wait`, or on a signal
// such as Ctrl-C, which then ends the program.
absl::StatusOr<std::vector<v1::Lease>> AwaitGrant(Invocation& cli, std::vector<v1::Lease> leases,
                                                  std::chrono::milliseconds wait);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_QUEUE_WAIT_H_
