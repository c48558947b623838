#include "server/agent/hooks/gate.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <ranges>
#include <span>
#include <thread>

#include "core/gate/requests.h"
#include "server/agent/hooks/accounts.h"
#include "server/agent/hooks/allocation_wait.h"
#include "server/agent/hooks/barrier_flags.h"
#include "server/agent/hooks/caller.h"
#include "server/agent/hooks/headroom.h"
#include "server/agent/hooks/hooks.h"
#include "server/agent/hooks/request.h"
#include "server/agent/hooks/sharing.h"

namespace gpukeeper::agent {
namespace {

// Nothing keeps a booked lease's memory from a program without the agent, which may never free it.
constexpr std::chrono::seconds kMaxWaitInBookedLease{2};

// The daemon lowers a booking within this time, once it has been used or given up.
constexpr std::chrono::milliseconds kMaxAgeOfBooking{600};
// If memory stays free for this long and is not booked, no hold is missing it.
constexpr std::chrono::seconds kMaxWaitForConfirmation{1};

kernel::Entry kernel_entry = nullptr;
// The client that last allocated device memory. A checkpoint ends by freeing it.
std::atomic<uint32_t> memory_client = 0;
// From then until the next suspension.
std::atomic<bool> is_checkpointed = false;
// Those that have not mapped their page of managed memory yet.
std::atomic<int> new_contexts = 0;

bool IsSuspending() { return (barrier_flags & kBarrierClosed) != 0; }
bool IsRestoring() { return is_checkpointed && IsSuspending(); }

// These two need the accounts' mutex.
// Whether the calling thread allocates for a reclaim, a checkpoint or a restore.
bool IsForGiving() { return (IsSuspending() || Accounts::Get().is_reclaiming) && !IsJobsThread(); }

Booking BookingAfter(const std::string& gpu, std::chrono::steady_clock::duration waited) {
  Booking booking = Accounts::Get().BookingOf(gpu);
  if (waited >= kMaxWaitForConfirmation) booking.unleased_bytes = UINT64_MAX;
  return booking;
}

// Empty if the daemon cannot help.
std::optional<wire::AskForRoomT> FindNeed(const std::string& gpu, const GpuAccount& account,
                                          GpuAccount::Outcome outcome, uint64_t bytes) {
  if (outcome == GpuAccount::Outcome::kOverLimit || outcome == GpuAccount::Outcome::kUnconfirmed)
    return std::nullopt;
  wire::AskForRoomT need = account.NeedFor(bytes);
  need.gpu = gpu;
  return need;
}

bool ShouldRepeat(GpuAccount::Outcome outcome, std::chrono::steady_clock::duration waited) {
  using enum GpuAccount::Outcome;
  return outcome == kShouldWait || (outcome == kMayWait && waited < kMaxWaitInBookedLease) ||
         (outcome == kBooked && waited < kMaxAgeOfBooking) || outcome == kUnconfirmed;
}

void CountWait(const GpuAccount& account) {
  if (!account.leases().empty()) ++account.leases().back().ledger().data().waits;
}

// All GPUs share one set of handles. The caller has the accounts' mutex.
void FreeHandleElsewhere(const GpuAccount& account, uint32_t handle) {
  for (GpuAccount& other : Accounts::Get().gpus | std::views::values) {
    if (&other != &account && other.Keeps(handle)) other.FlushFreed();
  }
}

// Empty for a device that the gate does not know.
std::optional<int> AllocateMemory(const KernelRequest& request,
                                  kernel::AllocateRequest& allocation) {
  auto& parameters = *static_cast<kernel::MemoryParameters*>(allocation.parameters);
  const kernel::AllocateRequest asked = allocation;
  const kernel::MemoryParameters asked_parameters = parameters;
  const uint64_t step = std::max<uint64_t>(parameters.alignment, 1);
  const uint64_t bytes = SaturatingAdd(parameters.size, step - 1) / step * step;
  int result = 0;
  const auto send = [&]() -> std::optional<uint64_t> {
    allocation = asked;
    parameters = asked_parameters;
    result = request.Send();
    if (result == 0 && allocation.status == kernel::kNoMemory) return std::nullopt;
    return result == 0 && allocation.status == 0 ? parameters.size : 0;
  };

  Accounts& accounts = Accounts::Get();
  const auto began = std::chrono::steady_clock::now();
  AllocationWait wait;
  for (bool has_waited = false;;) {
    std::unique_lock lock(accounts.mutex);
    auto* gpu = accounts.Find(asked.client, asked.parent);
    if (gpu == nullptr) return std::nullopt;
    GpuAccount& account = gpu->second;
    FreeHandleElsewhere(account, asked.handle);
    const auto now = std::chrono::steady_clock::now();
    const bool awaits_leases = now < accounts.awaits_leases_until.load();
    const GpuAccount::Outcome outcome = account.Allocate(
        {.device = *account.Find(asked.client, asked.parent),
         .piece = {asked.handle, bytes},
         .booking = wait.is_granted() ? Booking() : BookingAfter(gpu->first, now - began),
         .is_exempt = IsForGiving(),
         .can_ask = wait.can_ask(),
         .may_give = accounts.may_give,
         .send = send});
    accounts.SettleSoon();
    if (outcome == GpuAccount::Outcome::kDone) return result;
    const bool repeats = ShouldRepeat(outcome, now - began) || awaits_leases || IsRestoring();
    if (repeats && outcome >= GpuAccount::Outcome::kShouldWait && !std::exchange(has_waited, true))
      CountWait(account);
    const auto need = awaits_leases ? std::nullopt : FindNeed(gpu->first, account, outcome, bytes);
    lock.unlock();
    if (wait.Pause(need, repeats)) continue;
    allocation.status = kernel::kNoMemory;
    return 0;
  }
}

int FreeObject(const KernelRequest& request, kernel::FreeRequest& freed) {
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  const bool is_checkpoint = IsSuspending() && freed.handle == memory_client;
  accounts.SettleSoon();
  for (GpuAccount& account : accounts.gpus | std::views::values) {
    if (account.Free(freed.client, freed.handle)) {
      freed.status = 0;
      return 0;
    }
    account.Close(freed.client, freed.handle, is_checkpoint);
  }
  if (is_checkpoint) is_checkpointed = true;
  return request.Send();
}

void OpenDevice(const KernelRequest& request, const kernel::AllocateRequest& subdevice) {
  const KernelDevice device{kernel_entry, request.file, subdevice.client, subdevice.parent,
                            subdevice.handle};
  const std::optional<std::string> uuid = device.ReadUuid();
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  if (uuid) accounts.gpus[*uuid].Open(device);
  accounts.SettleSoon();
}

void ShowLimit(const kernel::ControlRequest& control) {
  using kernel::MemoryFigures;
  KernelDevice::NoteLengthOfFigures(control.size);
  auto* count = static_cast<uint32_t*>(control.parameters);
  if (IsSuspending() || control.size < sizeof *count + *count * sizeof(MemoryFigures::Figure))
    return;
  const std::span figures(reinterpret_cast<MemoryFigures::Figure*>(count + 1), *count);
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  auto* gpu = accounts.Find(control.client, control.handle);
  for (auto& [index, kib] : figures) {
    if (gpu == nullptr || (index != MemoryFigures::kTotal && index != MemoryFigures::kFree))
      continue;
    const GpuAccount::Figures shown =
        gpu->second.Show({kib * kKiB, kib * kKiB}, accounts.BookingOf(gpu->first).booked_bytes);
    kib = (index == MemoryFigures::kTotal ? shown.total_bytes : shown.free_bytes) / kKiB;
  }
}

// Each context maps one such page for itself. Anything more is the job's managed memory.
void NoteManagedRange(const kernel::ManagedRangeRequest& range) {
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  if (range.bytes == kDevicePageBytes && new_contexts > 0) {
    --new_contexts;
    return;
  }
  accounts.has_managed_memory = true;
  accounts.Settle();
}

int Dispatch(const KernelRequest& request) {
  if (auto* freed = request.As<kernel::FreeRequest>()) return FreeObject(request, *freed);
  auto* allocation = request.As<kernel::AllocateRequest>();
  if (allocation && allocation->object_class == kernel::kMemoryClass && allocation->parameters) {
    memory_client = allocation->client;
    if (const std::optional<int> result = AllocateMemory(request, *allocation)) return *result;
  }
  const auto* control = request.As<kernel::ControlRequest>();
  const bool reads_figures =
      control != nullptr && control->command == kernel::MemoryFigures::kCommand;
  const int result = reads_figures ? request.Send() : SendOther(request, IsRestoring());
  if (result != 0 || (!request.words().empty() && request.status() != 0)) return result;
  if (reads_figures) ShowLimit(*control);
  if (allocation && allocation->object_class == kernel::kSubdeviceClass)
    OpenDevice(request, *allocation);
  if (IsSuspending()) return result;
  if (allocation && allocation->object_class == kernel::kSubcontextClass) ++new_contexts;
  if (request.code == kernel::ManagedRangeRequest::kCode)
    NoteManagedRange(*static_cast<const kernel::ManagedRangeRequest*>(request.argument));
  return result;
}

int PassGate(int file, uint64_t code, void* argument) {
  if (argument == nullptr || IsForkedChild()) return kernel_entry(file, code, argument);
  const KernelRequest request{kernel_entry, file, code, argument};
  const int result = Dispatch(request);
  // A request that the kernel has refused, such as a probe for a feature, shares nothing.
  if (result == 0 && !request.words().empty() && request.status() == 0)
    WatchForSharing(_IOC_NR(code), request.words());
  return result;
}

}  // namespace

void InstallGate(const ImportTable& imports) {
  kernel_entry = reinterpret_cast<kernel::Entry>(imports.Target("ioctl"));
  if (kernel_entry != nullptr && !imports.Rebind("ioctl", reinterpret_cast<void*>(PassGate)))
    kernel_entry = nullptr;
}

bool HasGate() { return kernel_entry != nullptr; }

void OnSuspensionBegun() {
  is_checkpointed = false;
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  for (GpuAccount& account : accounts.gpus | std::views::values) account.BeginSuspension();
  // The daemon is about to read the process's size, which must not include its hold.
  accounts.Settle();
}

void ReleaseSpareMemory() {
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  for (GpuAccount& account : accounts.gpus | std::views::values) account.ReleaseSpare();
}

Cleanup MakeRoomToReclaim() {
  Accounts& accounts = Accounts::Get();
  ReleaseSpareMemory();
  const std::scoped_lock lock(accounts.mutex);
  accounts.is_reclaiming = true;
  return Cleanup([&accounts] {
    const std::scoped_lock lock_again(accounts.mutex);
    accounts.is_reclaiming = false;
    for (GpuAccount& account : accounts.gpus | std::views::values) account.RestoreSpare();
  });
}

void OnSuspensionEnded() {
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  Accounts::BeforeFilesChange();
  for (GpuAccount& account : accounts.gpus | std::views::values)
    account.EndRestore(/*is_running=*/true);
  accounts.OnFilesChanged();
  accounts.Settle();
}

Result<> CheckSharesNoMemory() {
  if (const char* how = HowMemoryIsShared()) {
    return Fail(Reason::kNotSuspendable,
                "The process has {}. Suspending it could harm it, or whoever shares that memory.",
                how);
  }
  if (memory_client != 0) return {};
  return Fail(Reason::kNotSuspendable,
              "The agent does not see this driver's requests to the kernel, so it cannot tell "
              "whether the process shares GPU memory.");
}

}  // namespace gpukeeper::agent
