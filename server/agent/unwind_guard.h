#ifndef GPUKEEPER_SERVER_AGENT_UNWIND_GUARD_H_
#define GPUKEEPER_SERVER_AGENT_UNWIND_GUARD_H_

#include <functional>

namespace gpukeeper::agent {

// Runs code that may take Python's GIL. An interpreter that is shutting down ends any thread that
// asks for it, and unwinding the agent's frames then could abort the workload. Instead, the thread
// calls `before_parking` and sleeps for good. `body` must hold nothing that has a destructor.
void RunWithoutUnwinding(
    const std::function<void()>& body, std::function<void()> before_parking = [] {});

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_UNWIND_GUARD_H_
