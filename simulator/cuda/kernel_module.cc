#include "simulator/cuda/kernel_module.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

namespace gpukeeper::sim {
namespace {

using KernelEntry = int (*)(int, uint64_t, void*);

constexpr uint32_t kDuplicateStatus = 0x19;
constexpr uint32_t kBadArgumentStatus = 0x1F;
constexpr uint32_t kNoMemoryStatus = 0x51;
// What must be free for one. The real driver also keeps it.
constexpr uint64_t kChannelGroupBytes = 4 << 20;

struct KernelModule {
  struct Memory {
    int gpu;
    // 0 once it has been exported.
    uint64_t bytes;
  };

  void Run(AllocateRequest& request) {
    if (request.object_class == kChannelGroupClass) {
      if (refused_channel_groups.contains(request.handle)) {
        request.status = kDuplicateStatus;
      } else if (node->FreeBytes(static_cast<int>(request.parent - kFirstDevice)) <
                 kChannelGroupBytes) {
        request.status = kNoMemoryStatus;
        refused_channel_groups.insert(request.handle);
      }
    }
    if (request.object_class != kDeviceMemoryClass) return;
    const Memory memory{static_cast<int>(request.parent - kFirstDevice), request.parameters->size};
    if (objects.contains(request.handle)) {
      request.status = kBadArgumentStatus;
    } else if (node->Take(memory.gpu, memory.bytes)) {
      objects[request.handle] = memory;
    } else {
      request.status = kNoMemoryStatus;
      // The real one too changes the parameters of a request that it refuses.
      request.parameters->size = 0;
    }
  }

  void Run(ControlRequest& request) {
    const auto gpu = static_cast<int>(request.handle - kFirstSubdevice);
    if (request.command == FiguresParameters::kCommand) {
      auto& asked = *static_cast<FiguresParameters*>(request.parameters);
      for (auto& [index, kib] : std::span(asked.figures).first(asked.count))
        kib = (index == FiguresParameters::kFree ? node->FreeBytes(gpu) : node->MemoryBytes(gpu)) /
              1024;
    } else if (request.command == UuidParameters::kCommand) {
      auto& text = static_cast<UuidParameters*>(request.parameters)->text;
      node->UuidText(Node::ParentOf(gpu)).copy(text.data(), text.size());
    } else if (!Export(*static_cast<const ExportParameters*>(request.parameters))) {
      request.status = kBadArgumentStatus;
    }
  }

  bool Export(const ExportParameters& asked) {
    const auto handles = std::span(asked.handles).first(asked.count);
    std::vector<uint64_t> sizes;
    for (const uint32_t handle : handles) {
      if (handle != 0 && !objects.contains(handle)) return false;
      sizes.push_back(handle == 0 ? 0 : objects.at(handle).bytes);
    }
    if (!node->Export(asked.file, static_cast<int>(asked.device - kFirstDevice), asked.slot_count,
                      asked.first_slot, sizes))
      return false;
    for (const uint32_t handle : handles) {
      if (handle != 0) objects.at(handle).bytes = 0;
    }
    return true;
  }

  void Run(const FreeRequest& request) {
    auto [first, last] = objects.equal_range(request.handle);
    if (request.handle == request.client)
      std::tie(first, last) = std::pair(objects.begin(), objects.end());
    for (; first != last; first = objects.erase(first))
      node->Give(first->second.gpu, first->second.bytes);
  }

  Node* node;
  std::mutex mutex;
  std::map<uint32_t, Memory> objects;
  // As on hardware, their handles cannot be used again.
  std::set<uint32_t> refused_channel_groups;
};

KernelModule* kernel_module = nullptr;

int EnterKernel(int /*file*/, uint64_t code, void* request) {
  const std::scoped_lock lock(kernel_module->mutex);
  if (_IOC_NR(code) == AllocateRequest::kNumber)
    kernel_module->Run(*static_cast<AllocateRequest*>(request));
  if (_IOC_NR(code) == ControlRequest::kNumber)
    kernel_module->Run(*static_cast<ControlRequest*>(request));
  if (_IOC_NR(code) == FreeRequest::kNumber)
    kernel_module->Run(*static_cast<FreeRequest*>(request));
  return 0;
}

// This library's entry for ioctl in its global offset table.
KernelEntry* ImportOfIoctl() {
  KernelEntry* slot = nullptr;  // NOLINT(misc-const-correctness): the assembly writes it.
  asm("leaq ioctl@GOTPCREL(%%rip), %0" : "=r"(slot));
  return slot;
}

}  // namespace

void LoadKernelModule(Node& node) {
  kernel_module = new KernelModule{&node};
  const auto address = reinterpret_cast<uintptr_t>(ImportOfIoctl());
  mprotect(reinterpret_cast<void*>(address - address % getpagesize()), 1, PROT_READ | PROT_WRITE);
  *ImportOfIoctl() = EnterKernel;
}

void SendToKernel(uint64_t code, void* request) {
  std::atomic_ref(*ImportOfIoctl()).load()(-1, code, request);
}

}  // namespace gpukeeper::sim
