#ifndef GPUKEEPER_SIMULATOR_CUDA_POOL_MODEL_H_
#define GPUKEEPER_SIMULATOR_CUDA_POOL_MODEL_H_

#include <cuda.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>

#include "simulator/cuda/memory_model.h"

namespace gpukeeper::sim {

// A pool's accounts. It grows and shrinks in fixed steps, and does not fragment.
class Pool {
 public:
  static constexpr uint64_t kStepBytes = 32 * kMiB;

  Pool(int gpu, uint64_t max_size, bool exportable)
      : reserved_(gpu, kStepBytes),
        max_size_(RoundUp(max_size, kStepBytes)),
        exportable_(exportable) {}

  int gpu() const { return reserved_.gpu(); }
  bool exportable() const { return exportable_; }

  bool Allocate(uint64_t bytes);
  void Free(uint64_t bytes, CUstream stream);
  void Trim(uint64_t keep_bytes);
  // The host has seen the frees of one stream or of all complete, and the release threshold
  // applies.
  void Synchronize(std::optional<CUstream> stream = std::nullopt);
  // It keeps only what is allocated from here on.
  void Retire();

  CUresult GetAttribute(CUmemPool_attribute attribute, void* value) const;
  CUresult SetAttribute(CUmemPool_attribute attribute, const void* value);

 private:
  Charge reserved_;
  uint64_t max_size_;
  bool exportable_;
  bool retired_ = false;
  uint64_t used_ = 0;
  // Freed in stream order. It can be reused at once, but not given back until a synchronize.
  std::map<CUstream, uint64_t> freed_unseen_;
  uint64_t reserved_peak_ = 0;
  uint64_t used_peak_ = 0;
  uint64_t release_threshold_ = 0;
  std::array<int, 3> reuse_flags_ = {1, 1, 1};
};

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_SIMULATOR_CUDA_POOL_MODEL_H_
