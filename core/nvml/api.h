#ifndef GPUKEEPER_CORE_NVML_API_H_
#define GPUKEEPER_CORE_NVML_API_H_

#include <nvml.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/error.h"
#include "core/base/shared_library.h"

namespace gpukeeper::nvml {

#define GPUKEEPER_NVML_FUNCTIONS(X)         \
  X(DeviceGetClockInfo)                     \
  X(DeviceGetComputeInstanceId)             \
  X(DeviceGetComputeMode)                   \
  X(DeviceGetComputeRunningProcesses_v3)    \
  X(DeviceGetCount_v2)                      \
  X(DeviceGetCudaComputeCapability)         \
  X(DeviceGetCurrPcieLinkGeneration)        \
  X(DeviceGetCurrPcieLinkWidth)             \
  X(DeviceGetCurrentClocksEventReasons)     \
  X(DeviceGetEccMode)                       \
  X(DeviceGetEnforcedPowerLimit)            \
  X(DeviceGetFieldValues)                   \
  X(DeviceGetGpuFabricInfo)                 \
  X(DeviceGetGpuInstanceId)                 \
  X(DeviceGetGraphicsRunningProcesses_v3)   \
  X(DeviceGetHandleByIndex_v2)              \
  X(DeviceGetMPSComputeRunningProcesses_v3) \
  X(DeviceGetMaxClockInfo)                  \
  X(DeviceGetMaxMigDeviceCount)             \
  X(DeviceGetMaxPcieLinkGeneration)         \
  X(DeviceGetMaxPcieLinkWidth)              \
  X(DeviceGetMemoryAffinity)                \
  X(DeviceGetMemoryInfo_v2)                 \
  X(DeviceGetMigDeviceHandleByIndex)        \
  X(DeviceGetMigMode)                       \
  X(DeviceGetName)                          \
  X(DeviceGetNvLinkRemoteDeviceType)        \
  X(DeviceGetNvLinkRemotePciInfo_v2)        \
  X(DeviceGetNvLinkState)                   \
  X(DeviceGetPciInfo_v3)                    \
  X(DeviceGetPowerUsage)                    \
  X(DeviceGetProcessUtilization)            \
  X(DeviceGetRemappedRows)                  \
  X(DeviceGetTemperature)                   \
  X(DeviceGetTopologyCommonAncestor)        \
  X(DeviceGetTotalEccErrors)                \
  X(DeviceGetUUID)                          \
  X(DeviceGetUtilizationRates)              \
  X(DeviceRegisterEvents)                   \
  X(EventSetCreate)                         \
  X(EventSetFree)                           \
  X(EventSetWait_v2)                        \
  X(Init_v2)                                \
  X(Shutdown)                               \
  X(SystemGetCudaDriverVersion_v2)          \
  X(SystemGetDriverVersion)

// The successors of nvmlDeviceGetTemperature and nvmlDeviceGetGpuFabricInfo are missing from
// drivers that are still supported.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define GPUKEEPER_DECLARE(name) EntryPoint<decltype(&nvml##name)> name{"nvml" #name};
  GPUKEEPER_NVML_FUNCTIONS(GPUKEEPER_DECLARE)
#undef GPUKEEPER_DECLARE
};
#pragma GCC diagnostic pop

Api FindApi(const SharedLibrary& library);

// `attempt` completes "Could not ...".
Result<> Check(nvmlReturn_t code, std::string_view attempt);

template <typename Function, typename... Args>
Result<> Call(std::string_view attempt, const EntryPoint<Function>& entry, Args... args) {
  if (entry.function == nullptr) return FailWithMissingSymbol(attempt, entry.name);
  return Check(entry.function(args...), attempt);
}

template <typename Function, typename... Args>
Result<std::string> ReadText(std::string_view attempt, const EntryPoint<Function>& entry,
                             Args... args) {
  std::array<char, 128> text{};
  GK_TRY(Call(attempt, entry, args..., text.data(), unsigned{text.size() - 1}));
  return text.data();
}

// A reading that the GPU does not support or permit is just absent.
template <typename T>
Result<std::optional<T>> IfAvailable(Result<T> reading) {
  if (reading) return *std::move(reading);
  const Reason reason = reading.error().reason;
  if (reason == Reason::kUnsupported || reason == Reason::kDriverAccessDenied ||
      reason == Reason::kDriverSymbolMissing)
    return std::nullopt;
  return std::unexpected(std::move(reading).error());
}

}  // namespace gpukeeper::nvml

#endif  // GPUKEEPER_CORE_NVML_API_H_
