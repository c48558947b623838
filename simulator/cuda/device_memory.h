#ifndef GPUKEEPER_SIMULATOR_CUDA_DEVICE_MEMORY_H_
#define GPUKEEPER_SIMULATOR_CUDA_DEVICE_MEMORY_H_

#include <cstdint>
#include <vector>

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

 private:
  // The caller holds the lock on the pieces.
  void FreeDownTo(uint64_t bytes);

  int gpu_;
  uint64_t piece_bytes_;
  uint64_t bytes_ = 0;
  std::vector<uint32_t> handles_;
};

// For a checkpoint: gives all of the process's device memory back.
void FreeAllDeviceMemory();
// For a restore: asks for each piece again. False, with none, if one is refused.
bool ReallocateDeviceMemory();

// Makes the request by which the real driver exports memory to a descriptor.
void RequestExport();

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_SIMULATOR_CUDA_DEVICE_MEMORY_H_
