#include "server/daemon/api/roles.h"

#include <algorithm>
#include <array>

namespace gpukeeper {
namespace {

struct Rule {
  std::string_view method;
  Role role;
};

constexpr auto kRules = std::to_array<Rule>({
    {"DeviceService/GetNode", Role::kViewer},
    {"DeviceService/ListDevices", Role::kViewer},
    {"DeviceService/GetDevice", Role::kViewer},
    {"DeviceService/GetMemoryInfo", Role::kViewer},

    {"DeviceService/WatchDevices", Role::kViewer},
    {"DeviceService/ListEvents", Role::kViewer},
    {"DeviceService/WatchEvents", Role::kViewer},
    {"DeviceService/ProbeDevice", Role::kAdmin},
    {"DeviceService/CordonDevice", Role::kAdmin},
    {"DeviceService/UncordonDevice", Role::kAdmin},
    {"DeviceService/ClearDeviceFaults", Role::kAdmin},
    {"DeviceService/DetachDriver", Role::kAdmin},
    {"DeviceService/AttachDriver", Role::kAdmin},
    {"ContextService/GetContext", Role::kViewer},
    {"ContextService/ListContexts", Role::kViewer},
    {"ContextService/GetLimits", Role::kViewer},
    {"ContextService/CreateContext", Role::kAdmin},
    {"ContextService/DeleteContext", Role::kAdmin},
    {"ContextService/SynchronizeContext", Role::kAdmin},
    {"ContextService/ResetContext", Role::kAdmin},
    {"ContextService/UpdateLimits", Role::kAdmin},

    {"PoolService/GetPool", Role::kViewer},
    {"PoolService/ListPools", Role::kViewer},
    {"PoolService/TrimPool", Role::kScheduler},
    {"PoolService/CreatePool", Role::kAdmin},
    {"PoolService/UpdatePool", Role::kAdmin},
    {"PoolService/DeletePool", Role::kAdmin},
    {"PoolService/SetCurrentPool", Role::kAdmin},
    {"PoolService/ResetPoolPeaks", Role::kAdmin},

    {"BufferService/GetBuffer", Role::kViewer},
    {"BufferService/ListBuffers", Role::kViewer},
    {"BufferService/CreateBuffer", Role::kAdmin},
    {"BufferService/ReadBuffer", Role::kAdmin},
    {"BufferService/WriteBuffer", Role::kAdmin},
    {"BufferService/AdviseBuffer", Role::kAdmin},
    {"BufferService/PrefetchBuffer", Role::kAdmin},
    {"BufferService/DeleteBuffer", Role::kAdmin},

    {"ProcessService/ListProcesses", Role::kViewer},
    {"ProcessService/GetProcess", Role::kViewer},
    {"ProcessService/ReclaimMemory", Role::kScheduler},
    {"ProcessService/SuspendProcess", Role::kScheduler},
    {"ProcessService/ResumeProcess", Role::kScheduler},

    {"LeaseService/GetLease", Role::kViewer},
    {"LeaseService/ListLeases", Role::kViewer},
    {"LeaseService/CreateLease", Role::kScheduler},
    {"LeaseService/BatchCreateLeases", Role::kScheduler},
    {"LeaseService/RenewLease", Role::kScheduler},
    {"LeaseService/ClaimLease", Role::kScheduler},
    {"LeaseService/DeleteLease", Role::kScheduler},
});

}  // namespace

std::optional<Role> RequiredRole(std::string_view method) {
  const auto* rule = std::ranges::find(kRules, method, &Rule::method);
  if (rule == kRules.end()) return std::nullopt;
  return rule->role;
}

}  // namespace gpukeeper
