#include "core/cuda/stream.h"

namespace gpukeeper::cuda {

Result<> StreamRef::Synchronize() const {
  return context_.Call("synchronize the stream", &Api::StreamSynchronize, handle_);
}

Result<> StreamRef::CheckSameSize(size_t to, size_t from) {
  if (to == from) return {};
  return Fail(Reason::kInvalidArgument,
              "Could not copy {} elements into a span of {}: the sizes must match.", from, to);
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
