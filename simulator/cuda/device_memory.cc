#include "simulator/cuda/device_memory.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "simulator/cuda/kernel_module.h"

namespace gpukeeper::sim {
namespace {

constexpr uint32_t kClient = 0xC1D00001;

struct Piece {
  uint32_t gpu;
  uint64_t bytes;
};

// What the driver remembers of its allocations, also while they are checkpointed.
struct Pieces {
  static Pieces& Get() {
    static Pieces& pieces = *new Pieces;
    return pieces;
  }

  std::mutex mutex;
  std::map<uint32_t, Piece> by_handle;
  uint32_t last_handle = 0x5C000000;
};

bool AllocatePiece(uint32_t handle, const Piece& piece) {
  MemoryParameters parameters{.size = piece.bytes};
  return SendToKernel(
             AllocateRequest{kClient, piece.gpu, handle, kDeviceMemoryClass, &parameters}) == 0;
}

}  // namespace

void Charge::FreeDownTo(uint64_t bytes) {
  for (; bytes_ > bytes; handles_.pop_back()) {
    const auto freed = Pieces::Get().by_handle.extract(handles_.back());
    SendToKernel(FreeRequest{kClient, freed.mapped().gpu, freed.key()});
    bytes_ -= freed.mapped().bytes;
  }
}

bool Charge::Resize(uint64_t bytes) {
  if (bytes == bytes_) return true;
  Pieces& pieces = Pieces::Get();
  const std::scoped_lock lock(pieces.mutex);
  FreeDownTo(bytes);
  for (const uint64_t before = bytes_; bytes_ < bytes;) {
    const Piece piece{static_cast<uint32_t>(gpu_), std::min(bytes - bytes_, piece_bytes_)};
    if (!AllocatePiece(++pieces.last_handle, piece)) {
      FreeDownTo(before);
      return false;
    }
    pieces.by_handle[pieces.last_handle] = piece;
    handles_.push_back(pieces.last_handle);
    bytes_ += piece.bytes;
  }
  return true;
}

void FreeAllDeviceMemory() { SendToKernel(FreeRequest{kClient, 0, kClient}); }

bool ReallocateDeviceMemory() {
  Pieces& pieces = Pieces::Get();
  const std::scoped_lock lock(pieces.mutex);
  const bool fits = std::ranges::all_of(
      pieces.by_handle, [](const auto& entry) { return AllocatePiece(entry.first, entry.second); });
  if (!fits) FreeAllDeviceMemory();
  return fits;
}

void RequestExport() { SendToKernel(ControlRequest{kClient, kClient, kExportCommand}); }

}  // namespace gpukeeper::sim
