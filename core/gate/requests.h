#ifndef GPUKEEPER_CORE_GATE_REQUESTS_H_
#define GPUKEEPER_CORE_GATE_REQUESTS_H_

#include <sys/ioctl.h>

#include <array>
#include <cstddef>
#include <cstdint>

// The driver's requests to its kernel module. The numbers and layouts are those of NVIDIA's
// open-gpu-kernel-modules, and the same from 535 on.

namespace gpukeeper::kernel {

using Entry = int (*)(int, uint64_t, ...);

inline constexpr unsigned kType = 'F';
inline constexpr uint32_t kNoMemory = 0x51;

inline constexpr uint32_t kMemoryClass = 0x40;
inline constexpr uint32_t kSubdeviceClass = 0x2080;
inline constexpr uint32_t kChannelGroupClass = 0xA06C;
// Each CUDA context has one.
inline constexpr uint32_t kSubcontextClass = 0x9067;
inline constexpr std::array<uint32_t, 2> kHostMemoryClasses = {0x3E, 0x71};

// Of the module for managed memory. They register a GPU and an address space with it, which takes
// device memory. Their status is not at a fixed place.
inline constexpr std::array<uint64_t, 2> kManagedSetUpCodes = {0x25, 0x19};

struct AllocateRequest {
  static constexpr unsigned kNumber = 0x2B;

  uint32_t client;
  uint32_t parent;
  uint32_t handle;
  uint32_t object_class;
  void* parameters;
  std::array<uint32_t, 4> rights_and_flags;
  uint32_t status;
};

// The part that every driver has.
struct MemoryParameters {
  uint32_t owner;
  uint32_t type;
  uint32_t flags;
  std::array<uint32_t, 3> surface;
  uint32_t attributes;
  std::array<uint32_t, 9> format_and_range;
  // The kernel rounds it up to the alignment.
  uint64_t size;
  uint64_t alignment;
  std::array<uint64_t, 5> place;
};

// Freeing an object frees all that is under it. The client is the root.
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

// Its length differs among drivers.
struct MemoryFigures {
  static constexpr uint32_t kCommand = 0x20801303;
  static constexpr uint32_t kTotal = 0x09;
  static constexpr uint32_t kFree = 0x16;

  struct Figure {
    uint32_t index;
    uint32_t kib;
  };

  uint32_t count;
  std::array<Figure, 256> figures;
};

// Puts objects in a descriptor's slots, where they last until it is closed. The handle 0 empties a
// slot. Any process that has the descriptor may do either.
struct ExportParameters {
  static constexpr uint32_t kCommand = 0x3D0B;

  int32_t file;
  uint32_t device;
  // It counts at the first export.
  uint16_t slot_count;
  std::array<uint8_t, 64> metadata;
  std::array<uint32_t, 512> handles;
  uint16_t count;
  uint16_t first_slot;
};

// Of the module for managed memory, which checks each new mapping by it.
struct ManagedRangeRequest {
  static constexpr uint64_t kCode = 0x48;

  uint64_t address;
  uint64_t bytes;
};

template <typename Request>
inline constexpr uint64_t kCodeOf = _IOWR(kType, Request::kNumber, Request);

// Null if it is another request, or has another layout.
template <typename Request>
Request* As(uint64_t code, void* argument) {
  // The kernel ignores the upper half, which a caller may have filled with the sign.
  return static_cast<uint32_t>(code) == kCodeOf<Request> ? static_cast<Request*>(argument)
                                                         : nullptr;
}

static_assert(sizeof(AllocateRequest) == 48 && offsetof(MemoryParameters, size) == 64 &&
              sizeof(MemoryParameters) == 120 && sizeof(ExportParameters) == 2128);

}  // namespace gpukeeper::kernel

#endif  // GPUKEEPER_CORE_GATE_REQUESTS_H_
