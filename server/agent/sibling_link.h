#ifndef GPUKEEPER_SERVER_AGENT_SIBLING_LINK_H_
#define GPUKEEPER_SERVER_AGENT_SIBLING_LINK_H_

#include <chrono>

// While no daemon runs, a process that starts gets its leases from a sibling: a process of the same
// user and container that has the same GPUKEEPER_LEASE, or in a pod has none either. Otherwise it
// would fail against the hold that the sibling keeps. For the link's thread.

namespace gpukeeper::agent {

// Does nothing if the process has been given its leases before.
void AskSiblings();

// Answers siblings for that long.
void ServeSiblings(std::chrono::milliseconds duration);

// Safe in the child of a fork.
void CloseSiblingSocket();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_SIBLING_LINK_H_
