#ifndef GPUKEEPER_SIMULATOR_CUDA_KERNEL_MODULE_H_
#define GPUKEEPER_SIMULATOR_CUDA_KERNEL_MODULE_H_

#include <sys/ioctl.h>

#include <array>
#include <cstdint>

#include "simulator/node/node.h"

namespace gpukeeper::sim {

// The requests of NVIDIA's kernel module that the agent's gate reads, with their real layouts.

inline constexpr uint32_t kDeviceMemoryClass = 0x40;
inline constexpr uint32_t kNoMemoryStatus = 0x51;
inline constexpr uint32_t kExportCommand = 0x3D0B;

struct MemoryParameters {
  std::array<uint32_t, 16> kind;
  uint64_t size;
  std::array<uint32_t, 14> place;
};

struct AllocateRequest {
  static constexpr unsigned kNumber = 0x2B;

  uint32_t client;
  // For memory, the device. Its handle is its number on the node.
  uint32_t parent;
  uint32_t handle;
  uint32_t object_class;
  MemoryParameters* parameters;
  std::array<uint32_t, 4> unused;
  uint32_t status;
};

// Freeing the client itself frees all that it has.
struct FreeRequest {
  static constexpr unsigned kNumber = 0x29;

  uint32_t client;
  uint32_t parent;
  uint32_t handle;
  uint32_t status;
};

struct ControlRequest {
  static constexpr unsigned kNumber = 0x2A;

  uint32_t client;
  uint32_t handle;
  uint32_t command;
  uint32_t flags;
  void* parameters;
  uint32_t size;
  uint32_t status;
};

// Puts a stand-in for the module behind this library's import of ioctl. The process must have
// joined the node.
void LoadKernelModule(Node& node);

// Calls through that import, where the agent may have put its gate.
void SendToKernel(uint64_t code, void* request);

// Returns the request's status.
template <typename Request>
uint32_t SendToKernel(Request request) {
  SendToKernel(_IOWR('F', Request::kNumber, Request), &request);
  return request.status;
}

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_SIMULATOR_CUDA_KERNEL_MODULE_H_
