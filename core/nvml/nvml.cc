#include "core/nvml/nvml.h"

#include <algorithm>
#include <climits>
#include <vector>

#include "core/base/text_file.h"
#include "core/nvml/collect.h"

namespace gpukeeper::nvml {
namespace {

constexpr int kOldestDriverBranch = 535;

using ProcessList = EntryPoint<nvmlReturn_t (*)(nvmlDevice_t, unsigned*, nvmlProcessInfo_t*)>;

// Drivers of the 535 branch before 535.104.05 put a further 8 bytes after each entry of a list.
struct LongProcessInfo {
  nvmlProcessInfo_t info;
  uint64_t protected_bytes;
};

nvmlProcessInfo_t InfoIn(const nvmlProcessInfo_t& entry) { return entry; }
nvmlProcessInfo_t InfoIn(const LongProcessInfo& entry) { return entry.info; }

// Bytes by pid. A process has an entry for each MIG instance that it uses.
template <typename Entry>
Result<std::map<int, std::optional<uint64_t>>> ReadProcessList(const ProcessList& list,
                                                               nvmlDevice_t device) {
  constexpr std::string_view kAttempt = "list the GPU's processes";
  constexpr unsigned kSpare = 32;
  if (list.function == nullptr) return FailWithMissingSymbol(kAttempt, list.name);
  std::vector<Entry> entries;
  unsigned count = 0;
  nvmlReturn_t code = NVML_ERROR_INSUFFICIENT_SIZE;
  // The list can grow between two calls.
  for (int round = 0; round < 8 && code == NVML_ERROR_INSUFFICIENT_SIZE; ++round) {
    count += kSpare;
    entries.resize(count);
    code = list.function(device, &count, reinterpret_cast<nvmlProcessInfo_t*>(entries.data()));
  }
  GK_TRY(Check(code, kAttempt));
  entries.resize(count);
  std::map<int, std::optional<uint64_t>> bytes;
  for (const Entry& listed : entries) {
    const nvmlProcessInfo_t entry = InfoIn(listed);
    std::optional<uint64_t>& sum = bytes[static_cast<int>(entry.pid)];
    if (entry.usedGpuMemory != UINT64_MAX) sum = sum.value_or(0) + entry.usedGpuMemory;
  }
  return bytes;
}

auto ListProcesses(const ProcessList& list, nvmlDevice_t device, bool has_long_entries) {
  return has_long_entries ? ReadProcessList<LongProcessInfo>(list, device)
                          : ReadProcessList<nvmlProcessInfo_t>(list, device);
}

Result<Identity> ReadNames(const Api& api, nvmlDevice_t device) {
  Identity identity;
  GK_ASSIGN(identity.uuid, ReadText("read the GPU's UUID", api.DeviceGetUUID, device));
  GK_ASSIGN(const auto model,
            IfAvailable(ReadText("read the GPU's model", api.DeviceGetName, device)));
  identity.model = model.value_or("");
  return identity;
}

Result<MigInstance> ReadInstance(const Api& api, nvmlDevice_t gpu, unsigned slot) {
  constexpr std::string_view kAttempt = "read a MIG instance";
  MigInstance instance{.slot = slot};
  nvmlDevice_t device = nullptr;
  GK_TRY(Call(kAttempt, api.DeviceGetMigDeviceHandleByIndex, gpu, slot, &device));
  GK_ASSIGN(instance.identity, ReadNames(api, device));
  GK_TRY(Call(kAttempt, api.DeviceGetGpuInstanceId, device, &instance.gpu_instance_id));
  GK_TRY(Call(kAttempt, api.DeviceGetComputeInstanceId, device, &instance.compute_instance_id));
  return instance;
}

}  // namespace

Nvml::Nvml(SharedLibrary library) : library_(std::move(library)), api_(FindApi(library_)) {}

Result<std::unique_ptr<Nvml>> Nvml::Load(const std::string& library) {
  GK_ASSIGN(auto opened, SharedLibrary::Open(library, SharedLibrary::Unload::kOnDestruction));
  std::unique_ptr<Nvml> nvml(new Nvml(std::move(opened)));
  GK_TRY(Call("initialize NVML", nvml->api_.Init_v2));
  nvml->shutdown_ = Cleanup([shutdown = nvml->api_.Shutdown.function] {
    if (shutdown != nullptr) shutdown();
  });

  GK_ASSIGN(const DriverInfo driver, nvml->ReadDriverInfo());
  const std::vector<std::string_view> parts = SplitText(driver.version, ".");
  const int branch = (parts.empty() ? std::nullopt : ParseNumber<int>(parts[0])).value_or(INT_MAX);
  nvml->has_long_process_info_ =
      branch == 535 && parts.size() > 1 && ParseNumber<int>(parts[1]) < 104;
  if (branch < kOldestDriverBranch) {
    return Fail(Reason::kDriverTooOld, "The NVIDIA driver is {}. Upgrade to {} or later.",
                driver.version, kOldestDriverBranch);
  }
  return nvml;
}

std::optional<std::string> Nvml::SimulatedDeviceFolder(const std::string& library) {
  const auto opened = SharedLibrary::Open(library, SharedLibrary::Unload::kOnDestruction);
  const auto folder =
      opened ? opened->Find<const char* (*)()>("gpukeeperSimulatedDeviceFolder") : nullptr;
  return folder ? std::optional<std::string>(folder()) : std::nullopt;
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

Result<Identity> Nvml::ReadIdentity(const Position& position) const {
  GK_ASSIGN(nvmlDevice_t device, Open(position));
  GK_ASSIGN(Identity identity, ReadNames(api_, device));
  nvmlPciInfo_t pci{};
  const Result<> read = Call("read the GPU's PCI address", api_.DeviceGetPciInfo_v3, device, &pci);
  GK_TRY(IfAvailable(read.transform([] { return true; })));
  identity.pci_address = pci.busId;
  return identity;
}

Result<MigLayout> Nvml::ReadMigLayout(const Position& position) const {
  constexpr std::string_view kAttempt = "list the GPU's MIG instances";
  GK_ASSIGN(nvmlDevice_t device, Open(position));
  unsigned mode = 0;
  unsigned pending = 0;
  GK_ASSIGN(
      const auto enabled,
      IfAvailable(Call(kAttempt, api_.DeviceGetMigMode, device, &mode, &pending).transform([&] {
        return mode == NVML_DEVICE_MIG_ENABLE;
      })));
  MigLayout layout{.supported = enabled.has_value(), .enabled = enabled.value_or(false)};
  unsigned slots = 0;
  if (layout.enabled) GK_TRY(Call(kAttempt, api_.DeviceGetMaxMigDeviceCount, device, &slots));
  for (unsigned slot = 0; slot < slots; ++slot) {
    // A slot may be empty, or hidden from this container.
    if (Result<MigInstance> instance = ReadInstance(api_, device, slot)) {
      layout.instances.push_back(*std::move(instance));
    } else if (instance.error().reason == Reason::kDeviceLost) {
      return std::unexpected(instance.error());
    }
  }
  return layout;
}

Result<Telemetry> Nvml::ReadTelemetry(const Position& position) const {
  return Open(position).and_then(
      [&](nvmlDevice_t device) { return CollectTelemetry(api_, device); });
}

Result<Hardware> Nvml::ReadHardware(const Position& position) const {
  return Open(position).and_then(
      [&](nvmlDevice_t device) { return CollectHardware(api_, device); });
}

Result<PciPath> Nvml::ReadPath(const Position& from, const Position& to) const {
  GK_ASSIGN(nvmlDevice_t first, Open(from));
  GK_ASSIGN(nvmlDevice_t second, Open(to));
  nvmlGpuTopologyLevel_t level = NVML_TOPOLOGY_SYSTEM;
  GK_TRY(Call("read the path between two GPUs", api_.DeviceGetTopologyCommonAncestor, first, second,
              &level));
  // NVML numbers the same levels in tens.
  return static_cast<PciPath>(std::min(level, NVML_TOPOLOGY_SYSTEM) / NVML_TOPOLOGY_SINGLE);
}

Result<Memory> Nvml::ReadMemory(const Position& position) const {
  GK_ASSIGN(nvmlDevice_t device, Open(position));
  nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
  GK_TRY(Call("read the GPU's memory", api_.DeviceGetMemoryInfo_v2, device, &memory));
  return Memory{memory.total, memory.free, memory.used, memory.reserved};
}

Result<ComputeMode> Nvml::ReadComputeMode(const Position& position) const {
  GK_ASSIGN(nvmlDevice_t device, Open(position));
  nvmlComputeMode_t mode = NVML_COMPUTEMODE_DEFAULT;
  GK_TRY(Call("read the GPU's compute mode", api_.DeviceGetComputeMode, device, &mode));
  if (mode == NVML_COMPUTEMODE_DEFAULT) return ComputeMode::kShared;
  return mode == NVML_COMPUTEMODE_PROHIBITED ? ComputeMode::kProhibited
                                             : ComputeMode::kExclusiveProcess;
}

Result<Processes> Nvml::ReadProcesses(const Position& position) const {
  GK_ASSIGN(nvmlDevice_t device, Open(position));
  Processes processes;
  for (const auto& [kind, list] :
       {std::pair(ProcessKind::kCompute, api_.DeviceGetComputeRunningProcesses_v3),
        std::pair(ProcessKind::kGraphics, api_.DeviceGetGraphicsRunningProcesses_v3),
        std::pair(ProcessKind::kMps, api_.DeviceGetMPSComputeRunningProcesses_v3)}) {
    const auto listed = ListProcesses(list, device, has_long_process_info_);
    if (kind != ProcessKind::kCompute && !listed && IfAvailable(listed)) continue;
    GK_TRY(listed);
    for (const auto& [pid, bytes] : *listed) {
      processes[pid].kinds.insert(kind);
      // Each list has all of the process's memory, not just that of its kind.
      processes[pid].bytes = std::max(processes[pid].bytes, bytes);
    }
  }
  return processes;
}

Result<std::set<int>> Nvml::ReadWorking(const Position& position,
                                        std::chrono::microseconds within) const {
  GK_ASSIGN(nvmlDevice_t device, Open(position));
  const auto since = std::chrono::duration_cast<std::chrono::microseconds>(
      (std::chrono::system_clock::now() - within).time_since_epoch());
  std::vector<nvmlProcessUtilizationSample_t> samples(1024);
  auto count = static_cast<unsigned>(samples.size());
  const Result<> read = Call("read the processes' utilization", api_.DeviceGetProcessUtilization,
                             device, samples.data(), &count, since.count());
  std::set<int> pids;
  // That is how it says that it has no sample.
  if (!read && read.error().reason == Reason::kNotFound) return pids;
  GK_TRY(read);
  samples.resize(std::min<size_t>(count, samples.size()));
  for (const nvmlProcessUtilizationSample_t& sample : samples) {
    if (sample.smUtil + sample.memUtil + sample.encUtil + sample.decUtil > 0)
      pids.insert(static_cast<int>(sample.pid));
  }
  return pids;
}

Result<Owned<XidQueue>> Nvml::ListenForXids(const Position& position) const {
  return Open(position).and_then([&](nvmlDevice_t device) { return XidQueue::Open(api_, device); });
}

Result<nvmlDevice_t> Nvml::Open(const Position& position) const {
  constexpr std::string_view kAttempt = "reach the GPU";
  nvmlDevice_t device = nullptr;
  GK_TRY(Call(kAttempt, api_.DeviceGetHandleByIndex_v2, position.index, &device));
  if (!position.slot) return device;
  nvmlDevice_t instance = nullptr;
  const Result<std::string> uuid =
      Call(kAttempt, api_.DeviceGetMigDeviceHandleByIndex, device, *position.slot, &instance)
          .and_then([&] { return ReadText(kAttempt, api_.DeviceGetUUID, instance); });
  if (uuid == position.uuid) return instance;
  if (!uuid && uuid.error().reason != Reason::kNotFound &&
      uuid.error().reason != Reason::kUnsupported)
    return std::unexpected(uuid.error());
  return Fail(Reason::kNotFound, "The MIG instance {} has been destroyed.", position.uuid);
}

}  // namespace gpukeeper::nvml
