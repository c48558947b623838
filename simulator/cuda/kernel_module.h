#ifndef GPUKEEPER_SIMULATOR_CUDA_KERNEL_MODULE_H_
#define GPUKEEPER_SIMULATOR_CUDA_KERNEL_MODULE_H_

#include <sys/ioctl.h>

#include <array>
#include <cstdint>

#include "simulator/node/node.h"

namespace gpukeeper::sim {

// The requests of NVIDIA's kernel module that the agent's gate reads or makes, with their real
// layouts. They are declared apart from the agent's, so that a mistake there shows.
inline constexpr uint32_t kClient = 0xC1D00001;
inline constexpr uint32_t kDeviceMemoryClass = 0x40;
inline constexpr uint32_t kSubdeviceClass = 0x2080;
inline constexpr uint32_t kChannelGroupClass = 0xA06C;
inline constexpr uint32_t kSubcontextClass = 0x9067;
// A device's and its subdevice's handles are these plus its number on the node.
inline constexpr uint32_t kFirstDevice = 0x5A000000;
inline constexpr uint32_t kFirstSubdevice = 0x5B000000;
// Of the module for managed memory. It takes an address and a length.
inline constexpr uint64_t kCheckManagedRange = 0x48;

struct MemoryParameters {
  std::array<uint32_t, 16> kind;
  uint64_t size;
  std::array<uint32_t, 14> place;
};

struct AllocateRequest {
  static constexpr unsigned kNumber = 0x2B;

  uint32_t client;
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

struct FiguresParameters {
  static constexpr uint32_t kCommand = 0x20801303;
  static constexpr uint32_t kTotal = 0x09;
  static constexpr uint32_t kFree = 0x16;

  uint32_t count;
  // An index, and its figure in KiB.
  std::array<std::array<uint32_t, 2>, 128> figures;
};

struct UuidParameters {
  static constexpr uint32_t kCommand = 0x2080014A;

  std::array<uint32_t, 3> options;
  std::array<char, 256> text;
};

struct ExportParameters {
  static constexpr uint32_t kCommand = 0x3D0B;

  int32_t file;
  uint32_t device;
  uint16_t slot_count;
  std::array<uint8_t, 64> metadata;
  std::array<uint32_t, 512> handles;
  uint16_t count;
  uint16_t first_slot;
};

// Puts a stand-in for the module behind this library's import of ioctl. The process must have
// joined the node.
void LoadKernelModule(Node& node);

// Calls through that import, where the agent may have put its gate.
void SendToKernel(uint64_t code, void* request);

// Returns the request's status. `extra_bytes` make it one of a layout that no agent knows.
template <typename Request>
uint32_t SendToKernel(Request request, unsigned extra_bytes = 0) {
  struct {
    Request request;
    std::array<uint32_t, 4> extra;
  } padded{request};
  SendToKernel(_IOC(_IOC_READ | _IOC_WRITE, 'F', Request::kNumber, sizeof request + extra_bytes),
               &padded);
  return padded.request.status;
}

template <typename Parameters>
bool Control(uint32_t handle, Parameters& parameters) {
  return SendToKernel(ControlRequest{kClient, handle, Parameters::kCommand, 0, &parameters,
                                     sizeof parameters}) == 0;
}

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_SIMULATOR_CUDA_KERNEL_MODULE_H_
