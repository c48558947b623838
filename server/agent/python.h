#ifndef GPUKEEPER_SERVER_AGENT_PYTHON_H_
#define GPUKEEPER_SERVER_AGENT_PYTHON_H_

#include <functional>
#include <optional>
#include <string>

#include "core/base/error.h"
#include "server/agent/timed_task.h"

namespace gpukeeper::agent {

// Whether CPython 3.8 or later is running in this process. It does not take the GIL.
bool HasPython();

// What stands behind free_if_idle and resume_job in release_caches.py.
struct PythonCallbacks {
  std::function<bool()> may_free;
  // Runs without the GIL, for as long as `may_free` is false.
  std::function<Result<>(int (*holds_gil)())> wait;
  std::function<void()> resume_job;
};

// Waits for the GIL. If PyTorch or CuPy is loaded and `begin` agrees, it then evaluates
// `expression` among the names of release_caches.py. Returns the resulting text, which is empty if
// it did not begin and absent if it failed. It never returns if the interpreter shuts down
// meanwhile.
std::optional<std::string> EvaluatePython(const std::string& expression,
                                          const TimedTask::Begin& begin,
                                          const PythonCallbacks& callbacks);

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_PYTHON_H_
