#include "simulator/cuda/device_memory.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "simulator/cuda/kernel_module.h"

namespace gpukeeper::sim {
namespace {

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
  // As on hardware, the next allocation gets a handle that has just been freed.
  std::vector<uint32_t> free_handles;
  std::set<int> open_gpus;
  const Node* node = nullptr;
};

bool AllocatePiece(uint32_t handle, const Piece& piece) {
  MemoryParameters parameters{.size = piece.bytes};
  const bool is_unknown =
      Pieces::Get().node->fault(static_cast<int>(piece.gpu)) == GpuFault::kUnknownLayouts;
  return SendToKernel(AllocateRequest{kClient, kFirstDevice + piece.gpu, handle, kDeviceMemoryClass,
                                      &parameters},
                      is_unknown ? 8 : 0) == 0;
}

void OpenSubdevice(int gpu) {
  SendToKernel(
      AllocateRequest{kClient, kFirstDevice + gpu, kFirstSubdevice + gpu, kSubdeviceClass});
  ReadMemoryFigures(gpu);
}

}  // namespace

void Charge::FreeDownTo(uint64_t bytes) {
  for (; bytes_ > bytes; handles_.pop_back()) {
    const auto freed = Pieces::Get().by_handle.extract(handles_.back());
    SendToKernel(FreeRequest{kClient, kFirstDevice + freed.mapped().gpu, freed.key()});
    Pieces::Get().free_handles.push_back(freed.key());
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
    if (pieces.free_handles.empty()) pieces.free_handles.push_back(++pieces.last_handle);
    const uint32_t handle = pieces.free_handles.back();
    if (!AllocatePiece(handle, piece)) {
      FreeDownTo(before);
      return false;
    }
    pieces.free_handles.pop_back();
    pieces.by_handle[handle] = piece;
    handles_.push_back(handle);
    bytes_ += piece.bytes;
  }
  return true;
}

bool OpenChannelsToCopy() {
  Pieces& pieces = Pieces::Get();
  const std::scoped_lock lock(pieces.mutex);
  return pieces.by_handle.empty() ||
         OpenChannels(static_cast<int>(pieces.by_handle.begin()->second.gpu));
}

void FreeAllDeviceMemory() { SendToKernel(FreeRequest{kClient, 0, kClient}); }

bool ReallocateDeviceMemory() {
  Pieces& pieces = Pieces::Get();
  const std::scoped_lock lock(pieces.mutex);
  for (const int gpu : pieces.open_gpus) OpenSubdevice(gpu);
  if (!pieces.by_handle.empty() &&
      !OpenChannels(static_cast<int>(pieces.by_handle.begin()->second.gpu)))
    return false;
  const bool fits = std::ranges::all_of(
      pieces.by_handle, [](const auto& entry) { return AllocatePiece(entry.first, entry.second); });
  if (!fits) FreeAllDeviceMemory();
  return fits;
}

bool Charge::ExportTo(int hold) const {
  ExportParameters parameters{.file = hold,
                              .device = kFirstDevice + gpu_,
                              .slot_count = 1,
                              .handles = {handles_.at(0)},
                              .count = 1};
  return Control(kClient, parameters);
}

void OpenDevice(const Node& node, int gpu) {
  Pieces& pieces = Pieces::Get();
  const std::scoped_lock lock(pieces.mutex);
  pieces.node = &node;
  pieces.open_gpus.insert(gpu);
  OpenSubdevice(gpu);
}

bool OpenChannels(int gpu) {
  static std::atomic<uint32_t> last_handle = 0x5D000000;
  const uint32_t group = ++last_handle;
  return SendToKernel(AllocateRequest{kClient, kFirstDevice + gpu, group, kChannelGroupClass}) ==
             0 &&
         SendToKernel(AllocateRequest{kClient, group, ++last_handle, kSubcontextClass}) == 0;
}

MemoryFigures ReadMemoryFigures(int gpu) {
  FiguresParameters parameters{2, {{{FiguresParameters::kFree}, {FiguresParameters::kTotal}}}};
  Control(kFirstSubdevice + gpu, parameters);
  return {parameters.figures[0][1] * uint64_t{1024}, parameters.figures[1][1] * uint64_t{1024}};
}

void CheckManagedRange(uint64_t bytes) {
  std::array<uint64_t, 3> request = {0, bytes};
  SendToKernel(kCheckManagedRange, request.data());
}

}  // namespace gpukeeper::sim
