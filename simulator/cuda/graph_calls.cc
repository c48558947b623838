#include <ranges>

#include "simulator/cuda/process.h"

namespace gpukeeper::sim {
namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult BreakWhere(Process& process, const auto& forbids) {
  CUresult status = CUDA_SUCCESS;
  for (const std::shared_ptr<Stream>& stream : process.streams.objects | std::views::values) {
    if (!stream->capture || !forbids(*stream)) continue;
    stream->capture->broken = true;
    status = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  return status;
}

// An executable graph is a graph of its own.
CUgraph GraphOf(CUgraphExec executable) { return reinterpret_cast<CUgraph>(executable); }

}  // namespace

CUresult CheckCaptures() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  return WithProcess([](Process& process) {
    return BreakWhere(process, [](const Stream& stream) {
      const Capture& capture = *stream.capture;
      if (capture.thread == std::this_thread::get_id())
        return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
      return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
             thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    });
  });
}

CUresult BreakCaptures(Process& process, const Context& context) {
  return BreakWhere(process, [&](const Stream& stream) { return stream.context == &context; });
}

CUresult RunOrRecord(Process& process, CUstream stream, std::function<CUresult(Process&)> step) {
  Stream* own = process.streams.Find(stream);
  if (own == nullptr || !own->capture) return step(process);
  if (own->capture->broken) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  own->capture->graph.steps.push_back(std::move(step));
  return CUDA_SUCCESS;
}

extern "C" {

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  if (mode == nullptr || *mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
  std::swap(*mode, thread_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return WithStream(stream, [&](const Process& process, Context&) {
    Stream* own = process.streams.Find(stream);
    if (own == nullptr) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (own->capture) return CUDA_ERROR_ILLEGAL_STATE;
    own->capture = {std::this_thread::get_id(), mode};
    process.CountCaptures(*own->context);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* out) {
  return WithStream(stream, [&](Process& process, Context&) {
    Stream* own = process.streams.Find(stream);
    if (own == nullptr || !own->capture) return CUDA_ERROR_ILLEGAL_STATE;
    const Capture capture = *std::exchange(own->capture, std::nullopt);
    process.CountCaptures(*own->context);
    return capture.broken ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
                          : Answer(out, process.graphs.Add(capture.graph));
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* out, CUgraph handle,
                                     unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  return WithContext([&](Process& process, Context&) {
    const Graph* graph = process.graphs.Find(handle);
    return graph ? Answer(out, reinterpret_cast<CUgraphExec>(process.graphs.Add(*graph)))
                 : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return WithStream(stream, [&](Process& process, Context& context) {
    const Graph* graph = process.graphs.Find(GraphOf(executable));
    if (graph == nullptr) return CUDA_ERROR_INVALID_VALUE;
    for (const auto& step : graph->steps) {
      if (step(process) != CUDA_SUCCESS) context.sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return WithProcess([&](Process& process) {
    return process.graphs.objects.erase(graph) > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) { return cuGraphDestroy(GraphOf(executable)); }

}  // extern "C"

}  // namespace gpukeeper::sim
