#ifndef GPUKEEPER_CORE_EXECUTOR_DISPATCH_H_
#define GPUKEEPER_CORE_EXECUTOR_DISPATCH_H_

#include "core/executor/executor.h"
#include "core/wire/protocol_generated.h"

namespace gpukeeper {

// Runs one request, unless its deadline has passed.
wire::ReplyT Dispatch(Executor& executor, const wire::RequestT& request);

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_DISPATCH_H_
