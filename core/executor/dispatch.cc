#include "core/executor/dispatch.h"

namespace gpukeeper {
namespace {

std::unexpected<Error> FailWithUnknownCall(const wire::CallUnion& any) {
  return Fail(Reason::kUnsupported, "The process is too old to know call {}. Restart it.",
              std::to_underlying(any.type));
}

}  // namespace

bool IsPoolCall(const wire::CallUnion& any) {
  return any.AsGetPool() || any.AsListPools() || any.AsUpdatePool() || any.AsTrimPool() ||
         any.AsSetCurrentPool() || any.AsResetPoolPeaks();
}

Answer RunOnPools(const PoolTable& pools, const wire::CallUnion& any) {
  if (const auto* call = any.AsGetPool()) return Answered(pools.Get(call->pool));
  if (any.AsListPools()) return Answered(pools.List());
  if (const auto* call = any.AsUpdatePool()) {
    GK_ASSIGN(const cuda::PoolSettings changes, wire::PoolSettingsFromWire(call->changes));
    return Answered(pools.Update(call->pool, changes));
  }
  if (const auto* call = any.AsTrimPool())
    return Answered(pools.Trim(call->pool, call->keep_bytes));
  if (const auto* call = any.AsSetCurrentPool()) return Answered(pools.MakeCurrent(call->pool));
  if (const auto* call = any.AsResetPoolPeaks()) return Answered(pools.ResetPeaks(call->pool));
  return FailWithUnknownCall(any);
}

Answer RunInContext(const Buffers& buffers, const wire::CallUnion& any) {
  const cuda::ContextRef& context = buffers.context();
  if (any.AsSynchronize()) return Answered(context.Synchronize());
  if (any.AsGetLimits()) return Answered(context.GetLimits());
  if (const auto* call = any.AsSetLimits()) {
    GK_ASSIGN(const cuda::Limits changes, wire::LimitsFromWire(call->changes));
    GK_TRY(ApplyAllOrNone(context, changes));
    return Answered(context.GetLimits());
  }
  if (const auto* call = any.AsGetBuffer())
    return Answered(buffers.Get(call->buffer, WireRange(*call)));
  if (any.AsListBuffers()) return Answered(buffers.List());
  if (const auto* call = any.AsAdviseBuffer()) {
    return Answered(buffers.Advise(call->buffer, WireRange(*call),
                                   static_cast<cuda::Advice>(call->advice), call->location));
  }
  if (const auto* call = any.AsPrefetchBuffer())
    return Answered(buffers.Prefetch(call->buffer, WireRange(*call), call->location));
  return FailWithUnknownCall(any);
}

}  // namespace gpukeeper
