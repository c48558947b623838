#include "core/cuda/stream.h"

namespace gpukeeper::cuda {

namespace {

Result<bool> HasEnded(const Result<>& query) {
  if (!query && query.error().driver_error == "CUDA_ERROR_NOT_READY") return false;
  return query.transform([] { return true; });
}

}  // namespace

Result<> StreamRef::Synchronize() const {
  return context_.Call("synchronize the stream", &Api::StreamSynchronize, handle_);
}

Result<> StreamRef::CheckSameSize(size_t to, size_t from) {
  if (to == from) return {};
  return Fail(Reason::kInvalidArgument,
              "Could not copy {} elements into a span of {}: the sizes must match.", from, to);
}

WorkMarker::WorkMarker(const ContextRef& context, CUevent event)
    : context_(context),
      event_(event),
      destroy_(context.CallLater("destroy an event", &Api::EventDestroy, event)) {}

Result<WorkMarker> WorkMarker::Record(const ContextRef& context) {
  CUevent event = nullptr;
  GK_TRY(context.Call("create an event", &Api::EventCreate, &event, CU_EVENT_DISABLE_TIMING));
  WorkMarker marker(context, event);
  GK_TRY(context.Call("mark the context's work", &Api::CtxRecordEvent, context.handle(), event));
  return marker;
}

Result<bool> WorkMarker::IsReached() const {
  return HasEnded(context_.Call("query an event", &Api::EventQuery, event_));
}

Result<> RelaxCaptureMode(const Driver& driver) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  return driver.Call("relax the capture mode", &Api::ThreadExchangeStreamCaptureMode, &mode);
}

Result<Stream> CreateStream(const ContextRef& context) {
  CUstream stream = nullptr;
  GK_TRY(context.Call("create a stream", &Api::StreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  return Stream({context, stream},
                context.CallLater("destroy a stream", &Api::StreamDestroy, stream));
}

}  // namespace gpukeeper::cuda
