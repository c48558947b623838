#include "simulator/cuda/kernel_module.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

namespace gpukeeper::sim {
namespace {

using KernelEntry = int (*)(int, uint64_t, void*);

struct KernelModule {
  struct Memory {
    int gpu;
    uint64_t bytes;
  };

  void Run(AllocateRequest& request) {
    const Memory memory{static_cast<int>(request.parent), request.parameters->size};
    if (objects.contains(request.handle) || node->Take(memory.gpu, memory.bytes)) {
      objects[request.handle] = memory;
      return;
    }
    request.status = kNoMemoryStatus;
    // The real one too changes the parameters of a request that it refuses.
    request.parameters->size = 0;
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
};

KernelModule* kernel_module = nullptr;

int EnterKernel(int /*file*/, uint64_t code, void* request) {
  const std::scoped_lock lock(kernel_module->mutex);
  if (_IOC_NR(code) == AllocateRequest::kNumber)
    kernel_module->Run(*static_cast<AllocateRequest*>(request));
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
