#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "simulator/nvml/session.h"

namespace gpukeeper::sim {
namespace {

using Counter = unsigned long long;  // NOLINT(google-runtime-int): NVML's own type.

// The simulator runs nothing for long, so a GPU is as busy as it has processes.
struct Sensors {
  GpuFault fault;
  unsigned busy_percent;
};

nvmlReturn_t Sense(nvmlDevice_t device, auto* out, const auto& read) {
  return WithGpu(device, out, [&](const Node& node, int gpu) {
    const GpuFault fault = node.fault(gpu);
    if (fault == GpuFault::kForbidden) return NVML_ERROR_NO_PERMISSION;
    const unsigned contexts = std::ranges::count_if(node.Processes(gpu), &ProcessUse::has_context);
    return Answer(out, read(Sensors{fault, std::min(100U, 40 * contexts)}));
  });
}

unsigned TopClockMhz(nvmlClockType_t clock) { return clock == NVML_CLOCK_MEM ? 3201 : 1980; }

}  // namespace

extern "C" {

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return WithGpu(device, rates, [&](const Node& node, int gpu) {
    if (IsSplit(node, gpu)) return NVML_ERROR_NOT_SUPPORTED;
    return Sense(device, rates, [](Sensors now) {
      return nvmlUtilization_t{now.busy_percent, now.busy_percent / 2};
    });
  });
}

// Only under the fault kernels-wait does any work outlast the call that began it.
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t* samples,
                                             unsigned* count, Counter since) {
  return WithGpu(device, count, [&](const Node& node, int gpu) {
    if (IsSplit(node, gpu)) return NVML_ERROR_NOT_SUPPORTED;
    std::vector<ProcessUse> uses = node.Processes(gpu);
    std::erase_if(uses, [](const ProcessUse& use) { return !use.has_context; });
    if (uses.empty() || node.fault(gpu) != GpuFault::kKernelsWait) return NVML_ERROR_NOT_FOUND;
    if (std::exchange(*count, uses.size()) < uses.size() || samples == nullptr)
      return NVML_ERROR_INSUFFICIENT_SIZE;
    for (size_t i = 0; i < uses.size(); ++i)
      samples[i] = {
          .pid = static_cast<unsigned>(uses[i].pid), .timeStamp = since + 1, .smUtil = 100};
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t /*sensor*/,
                                      unsigned* celsius) {
  return Sense(device, celsius, [](Sensors now) {
    return now.fault == GpuFault::kHot ? 92 : 34 + now.busy_percent / 4;
  });
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
  return Sense(device, milliwatts, [](Sensors now) { return 72'000 + 5'000 * now.busy_percent; });
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* milliwatts) {
  return Sense(device, milliwatts, [](Sensors) { return 700'000; });
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned* mhz) {
  return Sense(device, mhz, [&](Sensors now) {
    return clock != NVML_CLOCK_MEM && now.busy_percent == 0 ? 345 : TopClockMhz(clock);
  });
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned* mhz) {
  return Sense(device, mhz, [&](Sensors) { return TopClockMhz(clock); });
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, Counter* reasons) {
  return Sense(device, reasons, [](Sensors now) -> Counter {
    if (now.fault == GpuFault::kHot)
      return nvmlClocksThrottleReasonHwSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown;
    return now.busy_percent == 0 ? nvmlClocksEventReasonGpuIdle : nvmlClocksEventReasonNone;
  });
}

nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t device, nvmlEnableState_t* mode,
                                  nvmlEnableState_t* pending) {
  if (pending == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  return Sense(device, mode, [&](Sensors) { return *pending = NVML_FEATURE_ENABLED; });
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t kind,
                                         nvmlEccCounterType_t /*period*/, Counter* count) {
  return Sense(device, count, [&](Sensors now) {
    return now.fault == GpuFault::kEcc && kind == NVML_MEMORY_ERROR_TYPE_UNCORRECTED ? 1 : 0;
  });
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* correctable,
                                       unsigned* uncorrectable, unsigned* pending,
                                       unsigned* failed) {
  if (correctable == nullptr || pending == nullptr || failed == nullptr)
    return NVML_ERROR_INVALID_ARGUMENT;
  return Sense(device, uncorrectable, [&](Sensors now) {
    *correctable = 0;
    *failed = now.fault == GpuFault::kRemapFailed ? 1 : 0;
    return *pending = now.fault == GpuFault::kRemapPending ? 1 : 0;
  });
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  return WithGpu(device, fields, [&](const Node& node, int gpu) {
    for (nvmlFieldValue_t& field : std::span(fields, std::max(0, count))) {
      const bool known = field.fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION &&
                         node.config().driver_branch >= 565;
      field.nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
      field.valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
      field.value.uiVal = node.fault(gpu) == GpuFault::kNeedsReset
                              ? unsigned{NVML_GPU_RECOVERY_ACTION_GPU_RESET}
                              : node.state(gpu).recovery_action.load();
    }
    return NVML_SUCCESS;
  });
}

}  // extern "C"

}  // namespace gpukeeper::sim
