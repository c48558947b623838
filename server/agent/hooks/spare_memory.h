#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_SPARE_MEMORY_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_SPARE_MEMORY_H_

#include <cstdint>
#include <vector>

#include "core/gate/kernel_device.h"

namespace gpukeeper::agent {

// Device memory that a process keeps so that it can give: on a full GPU the driver fails a
// checkpoint, and the first wait for its work in a reclaim. Within a lease the hold serves for
// that.
class SpareMemory {
 public:
  static constexpr uint64_t kBytes = 32 * kMiB;

  uint64_t bytes() const { return bytes_; }
  const KernelDevice& device() const { return device_; }

  // As far as the GPU has room.
  void Fill(const KernelDevice& device, uint64_t target = kBytes) {
    if (device != device_) Release();
    device_ = device;
    if (bytes_ >= target) return;
    for (const Piece& piece : device.Allocate(target - bytes_, kBytes)) {
      pieces_.push_back(piece);
      bytes_ += piece.bytes;
    }
  }

  void Release() {
    for (const Piece& piece : pieces_) device_.Free(piece.handle);
    pieces_.clear();
    bytes_ = 0;
  }

 private:
  KernelDevice device_;
  std::vector<Piece> pieces_;
  uint64_t bytes_ = 0;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_SPARE_MEMORY_H_
