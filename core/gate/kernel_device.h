#ifndef GPUKEEPER_CORE_GATE_KERNEL_DEVICE_H_
#define GPUKEEPER_CORE_GATE_KERNEL_DEVICE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "core/gate/requests.h"

namespace gpukeeper {

// The kernel hands device memory out in multiples of this.
inline constexpr uint64_t kDevicePageBytes = 2 * kMiB;

// One that is far from those that the driver picks.
uint32_t NewHandle();

// Device memory that a process has under a handle.
struct Piece {
  uint32_t handle;
  uint64_t bytes;
};

// One GPU, through handles that the driver has opened in this process. Its requests go straight to
// the kernel, so they are safe in the middle of a CUDA call.
struct KernelDevice {
  // Up to `bytes`, in pieces of at most `piece_bytes`, as far as the GPU has room.
  std::vector<Piece> Allocate(uint64_t bytes, uint64_t piece_bytes) const;
  void Free(uint32_t handle) const;
  // Takes as many handles as ExportParameters does.
  bool Export(int hold, size_t first_slot, std::span<const uint32_t> handles) const;

  // These two need `subdevice`.
  std::optional<std::string> ReadUuid() const;
  // Empty too until the length of the driver's own request for the figures has been noted.
  std::optional<uint64_t> ReadFreeBytes() const;
  static void NoteLengthOfFigures(uint32_t bytes);

  bool operator==(const KernelDevice&) const = default;

  kernel::Entry entry = nullptr;
  int file = -1;
  uint32_t client = 0;
  uint32_t device = 0;
  uint32_t subdevice = 0;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_GATE_KERNEL_DEVICE_H_
