#include "server/agent/hooks/headroom.h"

#include <algorithm>
#include <cerrno>
#include <ranges>
#include <thread>
#include <vector>

#include "server/agent/hooks/accounts.h"
#include "server/agent/hooks/allocation_wait.h"

namespace gpukeeper::agent {
namespace {

// A context's first takes 4.3 MiB, and the driver never gives out its last 3 to 5.
constexpr uint64_t kChannelGroupRoom = 10 * kMiB;

bool AnyAccount(bool (GpuAccount::*test)() const) {
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  return std::ranges::any_of(accounts.gpus | std::views::values, test);
}

// Runs `send` with headroom on each GPU that lacks it, as far as the holds have any.
int WithHeadroom(const auto& send) {
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  for (GpuAccount& account : accounts.gpus | std::views::values) account.MakeHeadroom();
  const int result = send();
  const int drivers_errno = errno;
  for (GpuAccount& account : accounts.gpus | std::views::values) account.Refill();
  accounts.SettleSoon();
  errno = drivers_errno;
  return result;
}

int SendWithHeadroom(const KernelRequest& request) {
  if (!AnyAccount(&GpuAccount::LacksHeadroom)) return request.Send();
  return WithHeadroom([&] { return request.Send(); });
}

// The caller has the accounts' mutex.
bool HasRoomForChannelGroup(const kernel::AllocateRequest& allocation) {
  const auto* gpu = Accounts::Get().Find(allocation.client, allocation.parent);
  if (gpu == nullptr) return true;
  const KernelDevice& device = *gpu->second.Find(allocation.client, allocation.parent);
  return device.ReadFreeBytes().value_or(kChannelGroupRoom) >= kChannelGroupRoom;
}

// For a control, or an allocation of anything but device memory.
int SendUntilThereIsRoom(const KernelRequest& request, bool is_restoring) {
  // The kernel overwrites parts of a request that it refuses.
  const std::vector<uint32_t> asked(std::from_range, request.words());
  const std::vector<std::byte> asked_parameters(std::from_range, request.control_parameters());
  const auto* allocation = request.As<kernel::AllocateRequest>();
  const uint32_t object_class = allocation != nullptr ? allocation->object_class : 0;
  const bool is_channel_group = object_class == kernel::kChannelGroupClass;
  const auto send_again = [&] {
    // Each refusal of a channel group uses its handle up, and leaves a little behind in the GPU's
    // firmware until the process ends.
    if (is_channel_group && !HasRoomForChannelGroup(*allocation)) return 0;
    std::ranges::copy(asked, request.words().begin());
    std::ranges::copy(asked_parameters, request.control_parameters().begin());
    if (is_channel_group) request.GiveAlias();
    return request.Send();
  };

  // Otherwise headroom is made only after a refusal, since a neighbour could take it each time.
  int result = is_channel_group ? SendWithHeadroom(request) : request.Send();
  if (result != 0 || request.status() == 0) return result;
  if (is_channel_group || AnyAccount(&GpuAccount::LacksHeadroom)) result = WithHeadroom(send_again);
  // A lack of host memory has the same status.
  const bool is_for_host = std::ranges::contains(kernel::kHostMemoryClasses, object_class);
  while (result == 0 && request.status() == kernel::kNoMemory) {
    const bool is_owed = !is_for_host && AnyAccount(&GpuAccount::IsOwedHeadroom);
    if (is_owed || is_restoring) std::this_thread::sleep_for(kRoomPollPeriod);
    // Also if the GPU is not full now, since a neighbour may just have freed memory.
    result = WithHeadroom(send_again);
    if (!is_owed && !is_restoring) break;
  }
  return result;
}

// Empty unless the request may be part of the start of a context, on a GPU that has no room for it.
std::optional<wire::AskForRoomT> FindNeedToStart(const kernel::AllocateRequest* allocation) {
  constexpr uint64_t kBytesToAskFor = 32 * kMiB;
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  const auto* named =
      allocation != nullptr && allocation->object_class == kernel::kChannelGroupClass
          ? accounts.Find(allocation->client, allocation->parent)
          : nullptr;
  for (const auto& gpu : accounts.gpus) {
    // The driver also sets up GPUs that the job will never use.
    const bool is_used = &gpu == named || gpu.second.used_bytes() > 0 || accounts.gpus.size() == 1;
    if (!is_used || !gpu.second.LacksRoomToStart()) continue;
    wire::AskForRoomT need = gpu.second.NeedFor(kBytesToAskFor);
    need.gpu = gpu.first;
    return need;
  }
  return std::nullopt;
}

void AwaitRoomToStart(const KernelRequest& request) {
  const auto* allocation = request.As<kernel::AllocateRequest>();
  if (allocation == nullptr && !std::ranges::contains(kernel::kManagedSetUpCodes, request.code))
    return;
  AllocationWait wait;
  while (const std::optional<wire::AskForRoomT> need = FindNeedToStart(allocation)) {
    if (!wait.Pause(need, /*repeats=*/false) || wait.is_granted()) return;
  }
}

}  // namespace

int SendOther(const KernelRequest& request, bool is_restoring) {
  Accounts& accounts = Accounts::Get();
  if (!is_restoring) AwaitRoomToStart(request);
  if (!accounts.has_leases && !is_restoring) return request.Send();
  const bool is_control = request.As<kernel::ControlRequest>() != nullptr;
  // A control works on objects that the job still has.
  if (!request.words().empty() && !is_control) {
    const std::scoped_lock lock(accounts.mutex);
    for (GpuAccount& account : accounts.gpus | std::views::values) account.FlushFreed();
  }
  if (is_control || request.As<kernel::AllocateRequest>())
    return SendUntilThereIsRoom(request, is_restoring);
  return std::ranges::contains(kernel::kManagedSetUpCodes, request.code) ? SendWithHeadroom(request)
                                                                         : request.Send();
}

}  // namespace gpukeeper::agent
