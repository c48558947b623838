#include "simulator/cuda/memory_model.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

namespace gpukeeper::sim {

std::shared_ptr<Block> Block::Map(uint64_t size, bool managed) {
  size = RoundUp(size, kPageBytes);
  // Managed memory shows under this name in /proc/self/maps.
  const int file = managed ? memfd_create("/dev/nvidia-uvm", MFD_CLOEXEC) : -1;
  void* base = MAP_FAILED;
  if (!managed || ftruncate(file, static_cast<off_t>(size)) == 0) {
    base = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                MAP_NORESERVE | (managed ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS), file, 0);
  }
  if (file >= 0) close(file);
  if (base == MAP_FAILED) return nullptr;
  return std::shared_ptr<Block>(new Block(reinterpret_cast<CUdeviceptr>(base), size));
}

Block::~Block() { munmap(reinterpret_cast<void*>(base_), size_); }

CUdeviceptr Block::Carve(uint64_t bytes) {
  constexpr uint64_t kAlignment = 512;
  if (bytes > size_ - carved_) return 0;
  return base_ + std::exchange(carved_, RoundUp(carved_ + bytes, kAlignment));
}

uint64_t Block::BytesPrefetchedTo(int ordinal) const {
  uint64_t bytes = 0;
  for (const auto& [run, next] : runs_ | std::views::pairwise) {
    if (run.second.last_prefetch == ordinal) bytes += next.first - run.first;
  }
  return bytes;
}

Block::Runs::iterator Block::SplitAt(CUdeviceptr address) {
  return runs_.try_emplace(address, std::prev(runs_.upper_bound(address))->second).first;
}

}  // namespace gpukeeper::sim
