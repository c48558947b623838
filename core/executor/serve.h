#ifndef GPUKEEPER_CORE_EXECUTOR_SERVE_H_
#define GPUKEEPER_CORE_EXECUTOR_SERVE_H_

#include "core/executor/executor.h"

namespace gpukeeper {

// Says hello on a blocking stream socket, then answers requests until the peer closes it.
Result<> Serve(Executor& executor, int socket);

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_SERVE_H_
