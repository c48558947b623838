#ifndef GPUKEEPER_CORE_CUDA_STREAM_H_
#define GPUKEEPER_CORE_CUDA_STREAM_H_

#include <span>
#include <type_traits>

#include "core/base/owned.h"
#include "core/cuda/context.h"
#include "core/cuda/device_span.h"

namespace gpukeeper::cuda {

// A borrowed stream.
class StreamRef {
 public:
  StreamRef(ContextRef context, CUstream handle) : context_(context), handle_(handle) {}

  const ContextRef& context() const { return context_; }
  CUstream handle() const { return handle_; }

  Result<> Synchronize() const;

  // Queue a copy between spans of equal size. Keep the host's side alive until Synchronize.
  template <typename T>
  Result<> CopyToDevice(DeviceSpan<T> to, std::span<const std::type_identity_t<T>> from) const {
    GK_TRY(CheckSameSize(to.size(), from.size()));
    return context_.Call("copy to the device", &Api::MemcpyHtoDAsync, to.address(), from.data(),
                         from.size_bytes(), handle_);
  }
  template <typename T>
  Result<> CopyToHost(std::span<std::remove_const_t<T>> to, DeviceSpan<T> from) const {
    GK_TRY(CheckSameSize(to.size(), from.size()));
    return context_.Call("copy from the device", &Api::MemcpyDtoHAsync, to.data(), from.address(),
                         to.size_bytes(), handle_);
  }

 private:
  static Result<> CheckSameSize(size_t to, size_t from);

  ContextRef context_;
  CUstream handle_;
};

using Stream = Owned<StreamRef>;

// The stream does not wait for the context's default stream.
Result<Stream> CreateStream(const ContextRef& context);

// Marks the end of all the work that a context has been given so far.
class WorkMarker {
 public:
  // It breaks a graph capture that is under way, and needs driver 555.
  static Result<WorkMarker> Record(const ContextRef& context);
  Result<bool> IsReached() const;

 private:
  WorkMarker(const ContextRef& context, CUevent event);

  ContextRef context_;
  CUevent event_;
  Cleanup destroy_;
};

// Keeps this thread's calls from breaking a graph capture in another. Synchronizing the context
// still does.
Result<> RelaxCaptureMode(const Driver& driver);

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_STREAM_H_
