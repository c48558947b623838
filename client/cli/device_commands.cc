#include <format>
#include <iostream>

#include "absl/strings/ascii.h"
#include "client/cli/command.h"
#include "client/cli/gpu_choice.h"
#include "common/units.h"

namespace gpukeeper::cli {
namespace {

std::string YesNo(bool value) { return value ? "yes" : "no"; }

std::string ModeOf(const v1::Device& device) {
  if (device.compute_mode() == v1::Device::COMPUTE_MODE_UNSPECIFIED) return "-";
  return absl::AsciiStrToLower(v1::Device::ComputeMode_Name(device.compute_mode()));
}

Cell StatusOf(const v1::Device& device) {
  return device.has_error() ? Cell(device.error().reason(), Color::kRed)
                            : Cell("ok", Color::kGreen);
}

void DescribeNode(const v1::Node& node) {
  const v1::Quotas& quotas = node.quotas();
  PrintFields({
      {"Host", node.hostname()},
      {"gpukeeperd", node.version()},
      {"Status", node.has_error() ? Cell(node.error().message(), Color::kRed)
                                  : Cell("serving", Color::kGreen)},
      {"Driver", OrDash(node.driver_version())},
      {"CUDA", OrDash(node.cuda_version())},
      {"GPUs", node.has_device_count() ? std::to_string(node.device_count()) : "-"},
      {"Simulated", YesNo(node.simulated())},
      {"Quotas", std::format("{} contexts a GPU; {} pools and {} buffers a context",
                             quotas.contexts_per_device(), quotas.pools_per_context(),
                             quotas.buffers_per_context())},
  });
}

void DescribeDevice(const v1::Device& device) {
  std::vector<Row> rows = {
      {"GPU", std::to_string(device.index())},
      {"Model", OrDash(device.model())},
      {"UUID", OrDash(device.uuid())},
      {"PCI address", OrDash(device.pci_address())},
      {"Memory", BytesIf(device.has_total_bytes(), device.total_bytes())},
      {"Compute mode", ModeOf(device)},
      {"Status",
       device.has_error() ? Cell(device.error().message(), Color::kRed) : StatusOf(device)},
  };
  if (const v1::DeviceProperties& cuda = device.properties(); device.has_properties()) {
    rows.insert(
        rows.end(),
        {
            {"Compute capability", cuda.compute_capability()},
            {"Multiprocessors", std::format("{}, of {} threads", cuda.multiprocessor_count(),
                                            cuda.max_threads_per_multiprocessor())},
            {"L2 cache",
             std::format("{}, of which {} can persist", FormatBytes(cuda.l2_cache_bytes()),
                         FormatBytes(cuda.max_persisting_l2_cache_bytes()))},
            {"Pools", YesNo(cuda.supports_pools())},
            {"Managed memory", YesNo(cuda.supports_managed_memory())},
        });
  }
  PrintFields(rows);
}

void DescribeDevices(const v1::ListDevicesResponse& list) {
  std::vector<Row> rows;
  for (const v1::Device& device : list.devices()) {
    rows.push_back({std::to_string(device.index()), OrDash(device.model()),
                    BytesIf(device.has_total_bytes(), device.total_bytes()), ModeOf(device),
                    StatusOf(device), OrDash(device.uuid().substr(0, kShortUuidLength))});
  }
  PrintTable({">GPU", "MODEL", ">MEMORY", "MODE", "STATUS", "UUID"}, rows);
}

std::string Prefix(const v1::Device& device) { return std::format("GPU {}: ", device.index()); }

absl::Status ShowNode(Invocation& cli) {
  ABSL_ASSIGN_OR_RETURN(const v1::Node node, Invocation::Await(cli.client().AsyncGetNode({})));
  cli.Print(node, [&] { DescribeNode(node); });
  return Trouble(node);
}

absl::Status ShowDevices(Invocation& cli, const std::string& gpu) {
  if (gpu.empty()) {
    ABSL_ASSIGN_OR_RETURN(const auto list, Invocation::Await(cli.client().AsyncListDevices({})));
    cli.Print(list, [&] { DescribeDevices(list); });
    absl::Status status;
    for (const v1::Device& device : list.devices()) status.Update(Trouble(device, Prefix(device)));
    return status;
  }
  v1::GetDeviceRequest request;
  ABSL_ASSIGN_OR_RETURN(*request.mutable_name(), cli.FindGpu(gpu));
  ABSL_ASSIGN_OR_RETURN(const auto device, Invocation::Await(cli.client().AsyncGetDevice(request)));
  cli.Print(device, [&] { DescribeDevice(device); });
  return Trouble(device, Prefix(device));
}

Row MemoryRow(const v1::Device& device, const absl::StatusOr<v1::MemoryInfo>& memory) {
  const std::string index = std::to_string(device.index());
  if (!memory.ok()) return {index, "-", "-", "-", "-", {ErrorReason(memory.status()), Color::kRed}};
  const uint64_t usable = memory->used_bytes() + memory->free_bytes();
  const Color color = memory->free_bytes() < usable / 10 ? Color::kYellow : Color::kGreen;
  return {index,
          BytesIf(memory->has_used_bytes(), memory->used_bytes()),
          BytesIf(memory->has_free_bytes(), memory->free_bytes()),
          BytesIf(memory->has_available_bytes(), memory->available_bytes()),
          BytesIf(memory->has_total_bytes(), memory->total_bytes()),
          usable > 0 ? Cell(Bar(memory->used_bytes(), usable), color) : Cell("-")};
}

// Shows every GPU that answers, and returns the first error.
absl::Status ShowMemory(Invocation& cli, const std::string& gpu) {
  ABSL_ASSIGN_OR_RETURN(std::vector<v1::Device> devices, cli.Devices());
  if (!gpu.empty()) {
    ABSL_ASSIGN_OR_RETURN(const v1::Device chosen, ChooseGpu(gpu, devices));
    devices = {chosen};
  }
  std::vector<Future<v1::MemoryInfo>> calls;
  for (const v1::Device& device : devices) {
    v1::GetMemoryInfoRequest request;
    request.set_name(device.name());
    calls.push_back(cli.client().AsyncGetMemoryInfo(request));
  }
  absl::Status status;
  std::vector<Row> rows;
  std::string json;
  for (size_t i = 0; i < devices.size(); ++i) {
    const absl::StatusOr<v1::MemoryInfo> memory = Invocation::Await(calls[i]);
    const absl::Status& read = memory.status();
    status.Update(MakeError(read.code(), Prefix(devices[i]) + std::string(read.message()),
                            ErrorReason(read), DriverError(read)));
    rows.push_back(MemoryRow(devices[i], memory));
    v1::MemoryInfo only_name;
    only_name.set_name(devices[i].name());
    json += (json.empty() ? "" : ", ") + ToJson(memory.value_or(only_name));
  }
  if (!cli.json()) {
    PrintTable({">GPU", ">USED", ">FREE", ">AVAILABLE", ">TOTAL", "USAGE"}, rows);
  } else if (gpu.empty() || status.ok()) {
    std::cout << (gpu.empty() ? "[" + json + "]" : json) << '\n';
  }
  return status;
}

}  // namespace

void AddDeviceCommands(const Command& program) {
  const auto gpu = std::make_shared<std::string>();
  program.Add("node", "Show the daemon and its driver", {"node", "node --json"}, ShowNode);
  program
      .Add("devices", "List the GPUs, or show one in full", {"devices", "devices 0"},
           [gpu](Invocation& cli) { return ShowDevices(cli, *gpu); })
      .app()
      .alias("gpus")
      ->add_option("GPU,-g,--gpu", *gpu, kGpuHelp)
      ->type_name("");
  program
      .Add("memory", "Show how much memory is used and free, now", {"memory", "memory 0 --json"},
           [gpu](Invocation& cli) { return ShowMemory(cli, *gpu); })
      .app()
      .add_option("GPU,-g,--gpu", *gpu, kGpuHelp)
      ->type_name("");
}

}  // namespace gpukeeper::cli
