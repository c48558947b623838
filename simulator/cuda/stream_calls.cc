// Streams and events.

#include "simulator/cuda/process.h"

namespace gpukeeper::sim {

extern "C" {

CUresult cuStreamCreate(CUstream* out, unsigned flags) {
  return WithContext([&](Process& process, const Context& context) {
    if (out == nullptr || flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
    return Answer(out, process.streams.Add(&context));
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return WithProcess([&](Process& process) {
    return process.streams.objects.erase(stream) > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  BeginCallThatCrashesIfSuspended();
  if (const CUresult status = CheckCaptures(); status != CUDA_SUCCESS) return status;
  return WithStream(stream, [&](const Process& process, Context&) {
    process.SynchronizePools(stream);
    return CUDA_SUCCESS;
  });
}

// No stream waits for the default one here, so a capture never involves it.
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return WithStream(stream, [&](const Process& process, Context&) {
    const Stream* own = process.streams.Find(stream);
    if (own == nullptr || !own->capture) return Answer(status, CU_STREAM_CAPTURE_STATUS_NONE);
    return Answer(status, own->capture->broken ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                               : CU_STREAM_CAPTURE_STATUS_ACTIVE);
  });
}

CUresult cuStreamQuery(CUstream stream) {
  BeginCallThatCrashesIfSuspended();
  if (const CUresult status = CheckCaptures(); status != CUDA_SUCCESS) return status;
  return WithStream(stream, [](Process&, Context&) { return CUDA_SUCCESS; });
}

CUresult cuEventCreate(CUevent* out, unsigned flags) {
  return WithContext([&](Process& process, const Context& context) {
    if (out == nullptr || (flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) != 0)
      return CUDA_ERROR_INVALID_VALUE;
    return Answer(out, process.events.Add(&context));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return WithProcess([&](Process& process) {
    return process.events.objects.erase(event) > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return WithStream(stream, [&](const Process& process, Context&) {
    return process.events.Find(event) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  });
}

CUresult cuCtxRecordEvent(CUcontext handle, CUevent event) {
  return WithProcess([&](Process& process) {
    const Context* context = process.contexts.Find(handle);
    Event* found = process.events.Find(event);
    if (context == nullptr || found == nullptr) return CUDA_ERROR_INVALID_HANDLE;
    found->follows_context = true;
    return BreakCaptures(process, *context);
  });
}

CUresult cuEventQuery(CUevent event) {
  BeginCallThatCrashesIfSuspended();
  if (const CUresult status = CheckCaptures(); status != CUDA_SUCCESS) return status;
  return WithProcess([&](const Process& process) {
    const Event* found = process.events.Find(event);
    if (found == nullptr) return CUDA_ERROR_INVALID_HANDLE;
    if (found->follows_context &&
        process.node->fault(found->context->gpu) == GpuFault::kKernelsWait)
      return CUDA_ERROR_NOT_READY;
    return found->context->sticky_error;
  });
}

CUresult cuEventSynchronize(CUevent event) { return cuEventQuery(event); }

}  // extern "C"

}  // namespace gpukeeper::sim
