#include "core/nvml/nvml.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <vector>

namespace gpukeeper::nvml {
namespace {

constexpr int kOldestDriverBranch = 535;

struct Diagnosis {
  nvmlReturn_t code;
  std::string_view name;
  Reason reason;
  std::string_view cause;
};

#define GPUKEEPER_NAMED(code) code, #code
constexpr std::array<Diagnosis, 11> kDiagnoses = {{
    {GPUKEEPER_NAMED(NVML_ERROR_INVALID_ARGUMENT), Reason::kInvalidArgument,
     "the driver has no such GPU"},
    {GPUKEEPER_NAMED(NVML_ERROR_NOT_SUPPORTED), Reason::kUnsupported,
     "this GPU does not support it"},
    {GPUKEEPER_NAMED(NVML_ERROR_NO_PERMISSION), Reason::kDriverAccessDenied,
     "permission denied. Check this user's access to /dev/nvidia*"},
    {GPUKEEPER_NAMED(NVML_ERROR_OPERATING_SYSTEM), Reason::kDriverAccessDenied,
     "the system blocks access. Check the container's device rules"},
    {GPUKEEPER_NAMED(NVML_ERROR_DRIVER_NOT_LOADED), Reason::kDriverNotFound,
     "the NVIDIA kernel module is not loaded. Install or load the driver"},
    {GPUKEEPER_NAMED(NVML_ERROR_LIBRARY_NOT_FOUND), Reason::kDriverNotFound,
     "a library of the NVIDIA driver is missing. Install the whole driver"},
    {GPUKEEPER_NAMED(NVML_ERROR_LIB_RM_VERSION_MISMATCH), Reason::kDriverMismatch,
     "the NVIDIA library and kernel module differ in version. Finish the driver upgrade: reload "
     "the module or reboot"},
    {GPUKEEPER_NAMED(NVML_ERROR_GPU_IS_LOST), Reason::kDeviceLost,
     "the GPU has fallen off the bus. Drain the node and reboot it"},
    {GPUKEEPER_NAMED(NVML_ERROR_RESET_REQUIRED), Reason::kDeviceLost,
     "the GPU needs a reset. Drain it and reset it with nvidia-smi"},
    {GPUKEEPER_NAMED(NVML_ERROR_GPU_NOT_FOUND), Reason::kNoDevice,
     "the driver finds no GPU. Check that nvidia-smi lists one"},
    {GPUKEEPER_NAMED(NVML_ERROR_UNKNOWN), Reason::kDriverError,
     "the driver failed. Look for NVRM lines in the kernel log"},
}};
#undef GPUKEEPER_NAMED

Result<> Check(nvmlReturn_t code, std::string_view attempt) {
  if (code == NVML_SUCCESS) return {};
  const auto* known = std::ranges::find(kDiagnoses, code, &Diagnosis::code);
  if (known == kDiagnoses.end()) {
    const std::string name = std::format("NVML error {}", std::to_underlying(code));
    return std::unexpected(
        Error{Reason::kDriverError, std::format("Could not {}: {}.", attempt, name), name});
  }
  return std::unexpected(Error{known->reason,
                               std::format("Could not {}: {}.", attempt, known->cause),
                               std::string(known->name)});
}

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

using ProcessList = EntryPoint<nvmlReturn_t (*)(nvmlDevice_t, unsigned*, nvmlProcessInfo_t*)>;

// Bytes by pid. A process has an entry for each MIG instance that it uses.
Result<std::map<int, std::optional<uint64_t>>> ReadProcessList(const ProcessList& list,
                                                               nvmlDevice_t device) {
  constexpr std::string_view kAttempt = "list the GPU's processes";
  constexpr unsigned kSpare = 32;
  if (list.function == nullptr) return FailWithMissingSymbol(kAttempt, list.name);
  std::vector<nvmlProcessInfo_t> entries;
  unsigned count = 0;
  nvmlReturn_t code = NVML_ERROR_INSUFFICIENT_SIZE;
  // The list can grow between two calls.
  for (int round = 0; round < 8 && code == NVML_ERROR_INSUFFICIENT_SIZE; ++round) {
    count += kSpare;
    entries.resize(count);
    code = list.function(device, &count, entries.data());
  }
  GK_TRY(Check(code, kAttempt));
  entries.resize(count);
  std::map<int, std::optional<uint64_t>> bytes;
  for (const nvmlProcessInfo_t& entry : entries) {
    std::optional<uint64_t>& sum = bytes[static_cast<int>(entry.pid)];
    if (entry.usedGpuMemory != UINT64_MAX) sum = sum.value_or(0) + entry.usedGpuMemory;
  }
  return bytes;
}

}  // namespace

Nvml::Nvml(SharedLibrary library) : library_(std::move(library)) {
#define GPUKEEPER_RESOLVE(name) \
  api_.name.function = library_.Find<decltype(&nvml##name)>("nvml" #name);
  GPUKEEPER_NVML_FUNCTIONS(GPUKEEPER_RESOLVE)
#undef GPUKEEPER_RESOLVE
}

Result<std::unique_ptr<Nvml>> Nvml::Load(const std::string& library) {
  GK_ASSIGN(auto opened, SharedLibrary::Open(library, SharedLibrary::Unload::kOnDestruction));
  std::unique_ptr<Nvml> nvml(new Nvml(std::move(opened)));
  GK_TRY(Call("initialize NVML", nvml->api_.Init_v2));
  nvml->shutdown_ = Cleanup([shutdown = nvml->api_.Shutdown.function] {
    if (shutdown != nullptr) shutdown();
  });

  GK_ASSIGN(const DriverInfo driver, nvml->ReadDriverInfo());
  int branch = kOldestDriverBranch;
  std::from_chars(driver.version.data(), driver.version.data() + driver.version.size(), branch);
  if (branch < kOldestDriverBranch) {
    return Fail(Reason::kDriverTooOld, "The NVIDIA driver is {}. Upgrade to {} or later.",
                driver.version, kOldestDriverBranch);
  }
  return nvml;
}

bool Nvml::IsSimulated(const std::string& library) {
  const auto opened = SharedLibrary::Open(library, SharedLibrary::Unload::kOnDestruction);
  return opened && opened->Find<void (*)()>("gpukeeperIsSimulator") != nullptr;
}

Result<DriverInfo> Nvml::ReadDriverInfo() const {
  DriverInfo info;
  GK_ASSIGN(info.version, ReadText("read the driver's version", api_.SystemGetDriverVersion));
  GK_ASSIGN(info.device_count, CountDevices());
  // A simulated node may itself be inside a container.
  if (const auto simulated = library_.Find<uint64_t (*)()>("gpukeeperSimulatedPidNamespace"))
    info.pid_namespace = simulated();
  if (int cuda = 0; Call("read the CUDA version", api_.SystemGetCudaDriverVersion_v2, &cuda)) {
    info.cuda_version = cuda;
  }
  return info;
}

Result<unsigned> Nvml::CountDevices() const {
  unsigned count = 0;
  GK_TRY(Call("count the GPUs", api_.DeviceGetCount_v2, &count));
  return count;
}

Result<Identity> Nvml::ReadIdentity(unsigned index) const {
  GK_ASSIGN(nvmlDevice_t device, Open(index));
  Identity identity;
  GK_ASSIGN(identity.uuid, ReadText("read the GPU's UUID", api_.DeviceGetUUID, device));
  GK_ASSIGN(identity.model, ReadText("read the GPU's model", api_.DeviceGetName, device));
  nvmlPciInfo_t pci{};
  const Result<> read = Call("read the GPU's PCI address", api_.DeviceGetPciInfo_v3, device, &pci);
  if (!read && read.error().reason != Reason::kUnsupported) return std::unexpected(read.error());
  identity.pci_address = pci.busId;
  return identity;
}

Result<Memory> Nvml::ReadMemory(unsigned index) const {
  GK_ASSIGN(nvmlDevice_t device, Open(index));
  nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
  GK_TRY(Call("read the GPU's memory", api_.DeviceGetMemoryInfo_v2, device, &memory));
  return Memory{memory.total, memory.free, memory.used, memory.reserved};
}

Result<ComputeMode> Nvml::ReadComputeMode(unsigned index) const {
  GK_ASSIGN(nvmlDevice_t device, Open(index));
  nvmlComputeMode_t mode = NVML_COMPUTEMODE_DEFAULT;
  GK_TRY(Call("read the GPU's compute mode", api_.DeviceGetComputeMode, device, &mode));
  if (mode == NVML_COMPUTEMODE_DEFAULT) return ComputeMode::kShared;
  return mode == NVML_COMPUTEMODE_PROHIBITED ? ComputeMode::kProhibited
                                             : ComputeMode::kExclusiveProcess;
}

Result<Processes> Nvml::ReadProcesses(unsigned index) const {
  GK_ASSIGN(nvmlDevice_t device, Open(index));
  Processes processes;
  for (const auto& [kind, list] :
       {std::pair(ProcessKind::kCompute, api_.DeviceGetComputeRunningProcesses_v3),
        std::pair(ProcessKind::kGraphics, api_.DeviceGetGraphicsRunningProcesses_v3),
        std::pair(ProcessKind::kMps, api_.DeviceGetMPSComputeRunningProcesses_v3)}) {
    const auto listed = ReadProcessList(list, device);
    if (!listed && listed.error().reason == Reason::kUnsupported && kind != ProcessKind::kCompute)
      continue;
    GK_TRY(listed);
    for (const auto& [pid, bytes] : *listed) {
      processes[pid].kinds.insert(kind);
      // Each list has all of the process's memory, not just that of its kind.
      processes[pid].bytes = std::max(processes[pid].bytes, bytes);
    }
  }
  return processes;
}

Result<nvmlDevice_t> Nvml::Open(unsigned index) const {
  nvmlDevice_t device = nullptr;
  GK_TRY(Call("reach the GPU", api_.DeviceGetHandleByIndex_v2, index, &device));
  return device;
}

}  // namespace gpukeeper::nvml
