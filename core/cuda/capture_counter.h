#ifndef GPUKEEPER_CORE_CUDA_CAPTURE_COUNTER_H_
#define GPUKEEPER_CORE_CUDA_CAPTURE_COUNTER_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/base/error.h"
#include "core/cuda/context.h"

namespace gpukeeper::cuda {

// Counts the graph captures that are under way in a context, but not in its green contexts. Every
// call that waits for a whole context breaks them, and no call tells of them. So this reads the
// driver's own count, which it finds by beginning and ending captures and watching which word near
// the context follows.
class CaptureCounter {
 public:
  // No other thread may call CUDA meanwhile. The result holds for all of the process's contexts.
  // Fails with kUnsupported if this driver keeps no such count.
  static Result<CaptureCounter> Find(const ContextRef& context);

  Result<uint32_t> Read(const ContextRef& context) const;

 private:
  // The index of a pointer in the context, and of a 32-bit word in what that points to.
  struct Place {
    size_t pointer;
    size_t word;
  };

  // Should several words follow, each must be 0.
  std::vector<Place> places_;
};

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_CAPTURE_COUNTER_H_
