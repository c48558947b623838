#include "core/executor/hold_maker.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "core/cuda/hold.h"
#include "core/gate/import_table.h"
#include "core/gate/ledger.h"
#include "core/wire/file_passing.h"

namespace gpukeeper {
namespace {

kernel::Entry workers_kernel_entry = nullptr;
// From the driver's last export.
std::optional<KernelDevice> exporting_device;
// From its last allocation of device memory, which shows that the gate would understand those.
std::optional<uint32_t> allocating_device;

// Gives each descriptor that the driver exports all the slots that a hold needs.
int WidenExports(int file, uint64_t code, void* argument) {
  const auto* allocation = kernel::As<kernel::AllocateRequest>(code, argument);
  if (allocation != nullptr && allocation->object_class == kernel::kMemoryClass)
    allocating_device = allocation->parent;
  const auto* control = kernel::As<kernel::ControlRequest>(code, argument);
  if (control != nullptr && control->command == kernel::ExportParameters::kCommand &&
      control->size == sizeof(kernel::ExportParameters)) {
    auto* exported = static_cast<kernel::ExportParameters*>(control->parameters);
    exported->slot_count = Ledger::kMaxPieces;
    if (exported->device == allocating_device)
      exporting_device = {workers_kernel_entry, file, control->client, exported->device};
  }
  return workers_kernel_entry(file, code, argument);
}

struct EmptyHold {
  cuda::Hold hold;
  KernelDevice device;
};

// Empty if this driver's requests are not the known ones.
Result<std::optional<EmptyHold>> MakeEmptyHold(const cuda::Device& device) {
  const std::optional<ImportTable> imports = ImportTable::OfDriver();
  if (!imports) return std::nullopt;
  workers_kernel_entry = reinterpret_cast<kernel::Entry>(imports->Target("ioctl"));
  if (!imports->Rebind("ioctl", reinterpret_cast<void*>(WidenExports))) return std::nullopt;
  const Cleanup unhook(
      [&] { imports->Rebind("ioctl", reinterpret_cast<void*>(workers_kernel_entry)); });
  exporting_device.reset();
  allocating_device.reset();
  GK_ASSIGN(cuda::Hold hold, cuda::HoldMemory(device, kDevicePageBytes));
  if (!exporting_device || !exporting_device->Export(hold.descriptor, 0, std::vector<uint32_t>(1)))
    return std::nullopt;
  return EmptyHold{std::move(hold), *exporting_device};
}

void BringToTarget(const Ledger& ledger, const KernelDevice& device, int hold,
                   uint64_t most_bytes) {
  ledger.ForgetEndedMembers(nullptr);
  const uint64_t target =
      std::min(ledger.HoldTarget(), SaturatingAdd(ledger.HoldBytes(), most_bytes));
  ledger.Pop(device, hold, SaturatingSubtract(ledger.HoldBytes(), target));
  std::vector<Piece> pieces =
      device.Allocate(SaturatingSubtract(target, ledger.HoldBytes()), Ledger::kPieceBytes);
  ledger.Push(device, hold, pieces);
  for (const Piece& piece : pieces) device.Free(piece.handle);
  ++ledger.data().changes;
}

}  // namespace

Result<> UpdateHold(const cuda::Device& device, bool may_use_pieces, uint64_t most_bytes) {
  GK_ASSIGN(wire::Datagram given, wire::ReceiveDatagram(wire::kFileSocket));
  if (given.files.empty()) return Fail(Reason::kInternal, "The worker was given no ledger.");
  GK_ASSIGN(const Ledger ledger, Ledger::Open(std::move(given.files[0])));
  // A job that keeps the lock must not stop the worker.
  const std::optional<Cleanup> lock = ledger.TryLock(std::chrono::milliseconds(20));
  if (!lock) return Fail(Reason::kBusy, "The lease's holder is changing its hold. Try again.");

  std::optional<EmptyHold> empty;
  if (may_use_pieces) {
    GK_ASSIGN(empty, MakeEmptyHold(device));
  }
  if (given.files.size() > 1) {
    if (!empty) return Fail(Reason::kUnsupported, "This driver cannot change a hold.");
    BringToTarget(ledger, empty->device, given.files[1].descriptor, most_bytes);
    return {};
  }
  if (empty) {
    ledger.data().piece_end = 1;
    BringToTarget(ledger, empty->device, empty->hold.descriptor, most_bytes);
    return wire::SendDatagram(wire::kFileSocket, {}, std::span(&empty->hold.descriptor, 1));
  }
  GK_ASSIGN(const cuda::Hold whole,
            cuda::HoldMemory(device, std::max(most_bytes, kDevicePageBytes)));
  return wire::SendDatagram(wire::kFileSocket, {}, std::span(&whole.descriptor, 1));
}

}  // namespace gpukeeper
