#ifndef GPUKEEPER_SERVER_AGENT_KEEP_GIL_H_
#define GPUKEEPER_SERVER_AGENT_KEEP_GIL_H_

#include <optional>

#include "core/base/owned.h"

namespace gpukeeper::agent {

// Until the result ends, the extension module at `path` does not release the GIL on this thread.
// Other threads are not affected. The caller holds the GIL. Empty if the module cannot be rebound.
std::optional<Cleanup> KeepGilIn(const char* path);

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_KEEP_GIL_H_
