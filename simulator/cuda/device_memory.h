#ifndef GPUKEEPER_SIMULATOR_CUDA_DEVICE_MEMORY_H_
#define GPUKEEPER_SIMULATOR_CUDA_DEVICE_MEMORY_H_

#include <cstdint>
#include <vector>

#include "simulator/node/node.h"

namespace gpukeeper::sim {

// Device memory that the driver has from the kernel module, until the object ends.
class Charge {
 public:
  // It asks for at most `piece_bytes` at a time.
  explicit Charge(int gpu, uint64_t piece_bytes = UINT64_MAX)
      : gpu_(gpu), piece_bytes_(piece_bytes) {}
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { Resize(0); }

  int gpu() const { return gpu_; }
  uint64_t bytes() const { return bytes_; }
  // False, and unchanged, if the GPU lacks the room.
  bool Resize(uint64_t bytes);

  // For a charge of one piece. Gives the memory to the descriptor, from Node::OpenHold.
  bool ExportTo(int hold) const;

 private:
  // The caller holds the lock on the pieces.
  void FreeDownTo(uint64_t bytes);

  int gpu_;
  uint64_t piece_bytes_;
  uint64_t bytes_ = 0;
  std::vector<uint32_t> handles_;
};

// As on hardware, a checkpoint needs a little room. False if the GPU is full.
bool OpenChannelsToCopy();
// For a checkpoint: gives all of the process's device memory back.
void FreeAllDeviceMemory();
// For a restore: asks for each piece again. False, with none, if one is refused.
bool ReallocateDeviceMemory();

// Makes the requests by which the real driver opens a GPU.
void OpenDevice(const Node& node, int gpu);

// Makes a request of a new context that is not for device memory, but fails on a full GPU.
bool OpenChannels(int gpu);

struct MemoryFigures {
  uint64_t free_bytes;
  uint64_t total_bytes;
};
MemoryFigures ReadMemoryFigures(int gpu);

// Makes the request by which the real driver checks a new mapping for managed memory.
void CheckManagedRange(uint64_t bytes);

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_SIMULATOR_CUDA_DEVICE_MEMORY_H_
