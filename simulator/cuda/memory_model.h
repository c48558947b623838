#ifndef GPUKEEPER_SIMULATOR_CUDA_MEMORY_MODEL_H_
#define GPUKEEPER_SIMULATOR_CUDA_MEMORY_MODEL_H_

#include <cuda.h>

#include <bitset>
#include <cstdint>
#include <map>
#include <memory>
#include <ranges>

#include "simulator/cuda/device_memory.h"
#include "simulator/node/node.h"

namespace gpukeeper::sim {

// It wraps to 0 for the largest values, as the driver's rounding does.
constexpr uint64_t RoundUp(uint64_t value, uint64_t step) {
  return (value + step - 1) / step * step;
}

// What the driver remembers of a managed page. Locations are ordinals, or CU_DEVICE_CPU.
struct PageState {
  bool read_mostly = false;
  int preferred = CU_DEVICE_INVALID;
  int last_prefetch = CU_DEVICE_INVALID;
  // A bit for each ordinal, then one for the host.
  std::bitset<kMaxGpus + 1> accessed_by;
};

// Host pages that stand in for device memory. They cost nothing until they are touched.
class Block {
 public:
  // Null if there is no address space for it.
  static std::shared_ptr<Block> Map(uint64_t size, bool managed = false);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  CUdeviceptr base() const { return base_; }
  uint64_t size() const { return size_; }

  // Hands out the next `bytes`, or 0 if they do not fit.
  CUdeviceptr Carve(uint64_t bytes);

  // What the block takes on a GPU.
  Charge& ChargeOn(int gpu) { return charges_.try_emplace(gpu, gpu).first->second; }

  // The states of the pages that a range touches, one for each run of like pages.
  auto Pages(CUdeviceptr address, uint64_t bytes) {
    const auto first = SplitAt(address / kPageBytes * kPageBytes);
    return std::ranges::subrange(first, SplitAt(RoundUp(address + bytes, kPageBytes))) |
           std::views::values;
  }
  uint64_t BytesPrefetchedTo(int ordinal) const;

 private:
  static constexpr uint64_t kPageBytes = 4096;
  using Runs = std::map<CUdeviceptr, PageState>;

  Block(CUdeviceptr base, uint64_t size)
      : base_(base), size_(size), runs_{{base, {}}, {base + size, {}}} {}
  Runs::iterator SplitAt(CUdeviceptr address);

  CUdeviceptr base_;
  uint64_t size_;
  uint64_t carved_ = 0;
  std::map<int, Charge> charges_;
  // By first address. The last marks the end.
  Runs runs_;
};

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_SIMULATOR_CUDA_MEMORY_MODEL_H_
