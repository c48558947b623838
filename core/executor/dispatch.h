#ifndef GPUKEEPER_CORE_EXECUTOR_DISPATCH_H_
#define GPUKEEPER_CORE_EXECUTOR_DISPATCH_H_

#include "core/executor/buffers.h"
#include "core/executor/pool_table.h"
#include "core/wire/convert.h"

namespace gpukeeper {

// The calls that a worker and an agent both run. None allocates, frees, reads or writes a buffer.

using Answer = Result<wire::AnswerUnion>;

template <typename T>
Answer Answered(const Result<T>& result) {
  return result.transform([](const auto&... value) { return wire::ToAnswer(value...); });
}

template <typename Call>
ByteRange WireRange(const Call& call) {
  return {call.offset, call.length};
}

// Pool calls need no context.
bool IsPoolCall(const wire::CallUnion& any);
Answer RunOnPools(const PoolTable& pools, const wire::CallUnion& any);

// Any other call is kUnsupported.
Answer RunInContext(const Buffers& buffers, const wire::CallUnion& any);

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_DISPATCH_H_
