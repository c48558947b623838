#include "core/gate/kernel_device.h"

#include <algorithm>
#include <array>
#include <atomic>

namespace gpukeeper {
namespace {

std::atomic<uint32_t> figures_length = 0;

template <typename Request>
bool Send(const KernelDevice& device, Request request) {
  return device.entry(device.file, kernel::kCodeOf<Request>, &request) == 0 && request.status == 0;
}

bool Control(const KernelDevice& device, uint32_t handle, uint32_t command, void* parameters,
             uint32_t size) {
  return Send(device, kernel::ControlRequest{device.client, handle, command, 0, parameters, size});
}

bool AllocatePiece(const KernelDevice& device, const Piece& piece) {
  // As for cuMemAlloc: aligned, unmapped, and not contiguous. Later drivers read a little more.
  std::array<kernel::MemoryParameters, 2> parameters{{{.owner = device.client,
                                                       .flags = 0x1C101,
                                                       .attributes = 0x18000000,
                                                       .size = piece.bytes,
                                                       .alignment = kDevicePageBytes}}};
  return Send(device, kernel::AllocateRequest{device.client, device.device, piece.handle,
                                              kernel::kMemoryClass, parameters.data()});
}

}  // namespace

uint32_t NewHandle() {
  static std::atomic<uint32_t> count = 0;
  return 0x6B000000 + ++count % 0x1000000;
}

std::vector<Piece> KernelDevice::Allocate(uint64_t bytes, uint64_t piece_bytes) const {
  std::vector<Piece> pieces;
  if (bytes < kDevicePageBytes) return pieces;
  bytes = std::min(bytes, ReadFreeBytes().value_or(bytes));
  // The driver keeps the last few pages that it shows as free.
  for (int refusals = 0; bytes >= kDevicePageBytes && refusals < 8;) {
    const Piece piece{NewHandle(),
                      std::min(bytes, piece_bytes) / kDevicePageBytes * kDevicePageBytes};
    if (AllocatePiece(*this, piece)) {
      pieces.push_back(piece);
      bytes -= piece.bytes;
    } else {
      bytes = SaturatingSubtract(piece.bytes, kDevicePageBytes << (refusals++ / 2));
    }
  }
  return pieces;
}

void KernelDevice::Free(uint32_t handle) const {
  Send(*this, kernel::FreeRequest{client, device, handle});
}

bool KernelDevice::Export(int hold, size_t first_slot, std::span<const uint32_t> handles) const {
  kernel::ExportParameters parameters{.file = hold,
                                      .device = device,
                                      .count = static_cast<uint16_t>(handles.size()),
                                      .first_slot = static_cast<uint16_t>(first_slot)};
  std::ranges::copy(handles, parameters.handles.begin());
  return Control(*this, client, kernel::ExportParameters::kCommand, &parameters, sizeof parameters);
}

std::optional<std::string> KernelDevice::ReadUuid() const {
  constexpr uint32_t kReadUuid = 0x2080014A;
  struct {
    uint32_t index = 0;
    // Asks for text, as in "GPU-af9008cd-...".
    uint32_t flags = 0;
    uint32_t length = 0;
    std::array<char, 256> text{};
  } uuid;
  if (!Control(*this, subdevice, kReadUuid, &uuid, sizeof uuid)) return std::nullopt;
  uuid.text.back() = '\0';
  return uuid.text.data();
}

std::optional<uint64_t> KernelDevice::ReadFreeBytes() const {
  kernel::MemoryFigures figures{1, {{{kernel::MemoryFigures::kFree}}}};
  if (subdevice == 0 || figures_length == 0 ||
      !Control(*this, subdevice, kernel::MemoryFigures::kCommand, &figures, figures_length))
    return std::nullopt;
  return figures.figures[0].kib * kKiB;
}

void KernelDevice::NoteLengthOfFigures(uint32_t bytes) {
  if (bytes <= sizeof(kernel::MemoryFigures)) figures_length = bytes;
}

}  // namespace gpukeeper
