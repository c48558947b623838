#include "core/executor/dispatch.h"

#include "core/wire/convert.h"

namespace gpukeeper {
namespace {

using Answer = Result<wire::AnswerUnion>;

template <typename T>
Answer Answered(const Result<T>& result) {
  return result.transform([](const auto&... value) { return wire::ToAnswer(value...); });
}

template <typename Call>
ByteRange RangeOf(const Call& call) {
  return {call.offset, call.length};
}

Answer Run(OpenContext& open, const wire::SetLimitsT& call) {
  GK_ASSIGN(const cuda::Limits changes, wire::LimitsFromWire(call.changes));
  GK_TRY(ApplyAllOrNone(open.context(), changes));
  return Answered(open.context().GetLimits());
}

Answer Run(OpenContext& open, const wire::AddPoolT& call) {
  GK_ASSIGN(const cuda::PoolSettings settings, wire::PoolSettingsFromWire(call.settings));
  return Answered(open.pools.Create(call.pool, call.max_size_bytes, settings));
}

Answer Run(OpenContext& open, const wire::UpdatePoolT& call) {
  GK_ASSIGN(const cuda::PoolSettings changes, wire::PoolSettingsFromWire(call.changes));
  return Answered(open.pools.Update(call.pool, changes));
}

Answer Run(OpenContext& open, const wire::AddBufferT& call) {
  const BufferSpec spec{static_cast<BufferKind>(call.kind), call.size_bytes, call.pool};
  return Answered(open.buffers.Create(call.buffer, spec));
}

Answer Run(OpenContext& open, const wire::AdviseBufferT& call) {
  return Answered(open.buffers.Advise(call.buffer, RangeOf(call),
                                      static_cast<cuda::Advice>(call.advice), call.location));
}

Answer RunInContext(OpenContext& open, const wire::CallUnion& any) {
  if (any.AsSynchronize()) return Answered(open.context().Synchronize());
  if (any.AsGetLimits()) return Answered(open.context().GetLimits());
  if (const auto* call = any.AsSetLimits()) return Run(open, *call);

  PoolTable& pools = open.pools;
  if (const auto* call = any.AsAddPool()) return Run(open, *call);
  if (const auto* call = any.AsGetPool()) return Answered(pools.Get(call->pool));
  if (any.AsListPools()) return Answered(pools.List());
  if (const auto* call = any.AsUpdatePool()) return Run(open, *call);
  if (const auto* call = any.AsTrimPool())
    return Answered(pools.Trim(call->pool, call->keep_bytes));
  if (const auto* call = any.AsSetCurrentPool()) return Answered(pools.MakeCurrent(call->pool));
  if (const auto* call = any.AsResetPoolPeaks()) return Answered(pools.ResetPeaks(call->pool));
  if (const auto* call = any.AsDeletePool()) return Answered(pools.Delete(call->pool));

  BufferTable& buffers = open.buffers;
  if (const auto* call = any.AsAddBuffer()) return Run(open, *call);
  if (const auto* call = any.AsGetBuffer())
    return Answered(buffers.Get(call->buffer, RangeOf(*call)));
  if (any.AsListBuffers()) return Answered(buffers.List());
  if (const auto* call = any.AsReadBuffer())
    return Answered(buffers.Read(call->buffer, RangeOf(*call)));
  if (const auto* call = any.AsWriteBuffer())
    return Answered(buffers.Write(call->buffer, call->offset, call->data));
  if (const auto* call = any.AsAdviseBuffer()) return Run(open, *call);
  if (const auto* call = any.AsPrefetchBuffer())
    return Answered(buffers.Prefetch(call->buffer, RangeOf(*call), call->location));
  if (const auto* call = any.AsDeleteBuffer()) return Answered(buffers.Delete(call->buffer));

  return Fail(Reason::kUnsupported, "The process is too old to know call {}. Restart it.",
              std::to_underlying(any.type));
}

Answer Run(Executor& executor, const wire::RequestT& request) {
  if (std::chrono::steady_clock::now() >= wire::DeadlineFromWire(request.deadline_ns)) {
    return Fail(Reason::kDeadlineExceeded,
                "The deadline passed before the call began. Nothing changed.");
  }
  if (request.call.AsReadProperties()) return Answered(executor.ReadProperties());
  if (request.call.AsPrepare()) return Answered(executor.Prepare(request.device));
  GK_ASSIGN(OpenContext * open, executor.Find(request.device));
  return RunInContext(*open, request.call);
}

}  // namespace

wire::ReplyT Dispatch(Executor& executor, const wire::RequestT& request) {
  return wire::ToReply(request.id, Run(executor, request));
}

}  // namespace gpukeeper
