#ifndef GPUKEEPER_SERVER_AGENT_LINK_H_
#define GPUKEEPER_SERVER_AGENT_LINK_H_

#include <functional>

namespace gpukeeper::agent {

// Serves the daemon for good, and connects again whenever it has to. `on_settled` is called each
// time that the daemon has welcomed the agent, or has turned out not to be there.
[[noreturn]] void KeepLink(const std::function<void()>& on_settled);

// Closes the socket, if it is still the agent's. Safe in the child of a fork.
void CloseLink();

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_LINK_H_
