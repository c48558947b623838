#include "simulator/cli/commands.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <format>
#include <print>
#include <utility>

#include "simulator/node/node.h"

namespace gpukeeper::sim {
namespace {

// Indexed by GpuFault and DriverFault.
constexpr auto kGpuFaults = std::to_array<std::string_view>({"none",
                                                             "lost",
                                                             "hang",
                                                             "exclusive",
                                                             "prohibited",
                                                             "ecc",
                                                             "missing",
                                                             "unknown-error",
                                                             "corrupt",
                                                             "hot",
                                                             "remap-pending",
                                                             "remap-failed",
                                                             "needs-reset",
                                                             "shared-memory",
                                                             "forbidden",
                                                             "checkpoint-denied",
                                                             "checkpoint-fails",
                                                             "checkpoint-breaks",
                                                             "checkpoint-stalls",
                                                             "calls-stall",
                                                             "fabric-pending",
                                                             "fabric-failed",
                                                             "kernels-wait",
                                                             "unknown-layouts"});
constexpr auto kDriverFaults =
    std::to_array<std::string_view>({"none", "no-driver", "mismatch", "denied"});

template <typename Fault>
std::optional<Fault> ParseFault(const auto& names, std::string_view kind) {
  const auto* found = std::ranges::find(names, kind);
  if (found == names.end()) return std::nullopt;
  return static_cast<Fault>(found - names.begin());
}

// The N of `kind`, if that is `label` and a number up to `most`.
std::optional<uint32_t> ParseNumbered(std::string_view kind, std::string_view label,
                                      uint32_t most) {
  if (!kind.starts_with(label)) return std::nullopt;
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(kind.begin() + label.size(), kind.end(), number);
  return error == std::errc() && end == kind.end() && number <= most ? std::optional(number)
                                                                     : std::nullopt;
}

// The kinds that only store their number.
struct Setting {
  std::string_view label;
  uint32_t most;
  std::atomic<uint32_t> GpuState::* field;
};
constexpr auto kSettings = std::to_array<Setting>({
    {"sticky=", 999, &GpuState::sticky_error},
    {"recovery=", 99, &GpuState::recovery_action},
    {"latency=", 60'000, &GpuState::latency_ms},
    {"list-latency=", 60'000, &GpuState::list_latency_ms},
});

bool IsLocked(const Node& node, int pid) {
  const ProcessState* process = node.FindProcess(pid);
  return process != nullptr && process->phase == Phase::kLocked;
}

std::string DescribeGpu(const Node& node, int gpu) {
  std::string processes;
  for (const ProcessUse& use : node.Processes(gpu)) {
    processes += std::format(R"({}{{"pid": {}, "bytes": {}, "has_context": {}, "locked": {}}})",
                             processes.empty() ? "" : ", ", use.pid, use.bytes, use.has_context,
                             IsLocked(node, use.pid));
  }
  return std::format(
      R"({{"index": {}, "uuid": "{}", "fault": "{}", "free_bytes": {}, "used_bytes": {}, "process_lists": {}, "stalled_steps": {}, "begun_steps": {}, "processes": [{}]}})",
      gpu, node.UuidText(gpu), kGpuFaults.at(std::to_underlying(node.fault(gpu).load())),
      node.FreeBytes(gpu), node.UsedBytes(gpu), node.state(gpu).process_lists.load(),
      node.state(gpu).stalled_steps.load(), node.state(gpu).begun_steps.load(), processes);
}

}  // namespace

// NOLINTBEGIN(concurrency-mt-unsafe): this program has one thread.
Outcome RunOnNode(const std::filesystem::path& folder, std::vector<std::string> command) {
  if (const auto node = Node::Open(folder); !node) return std::unexpected(node.error());
  const std::filesystem::path libraries =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() /
      "lib/gpukeeper/sim";
  // Without them, the program would run on the machine's real driver.
  for (const char* library : {"libcuda.so.1", "libnvidia-ml.so.1"}) {
    if (!std::filesystem::exists(libraries / library)) {
      return std::unexpected(
          std::format("{} is missing; keep the package's bin and lib folders together",
                      (libraries / library).native()));
    }
  }
  if (libraries.native().find_first_of(":;") != std::string::npos) {
    return std::unexpected(
        std::format("{} cannot go on the library path; move the package to a path without : or ;",
                    libraries.native()));
  }
  std::string search_path = libraries;
  if (const char* rest = std::getenv("LD_LIBRARY_PATH"); rest != nullptr && *rest != '\0') {
    search_path += std::format(":{}", rest);
  }
  setenv("LD_LIBRARY_PATH", search_path.c_str(), 1);
  setenv(kNodeVariable, std::filesystem::absolute(folder).c_str(), 1);

  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  execvp(arguments[0], arguments.data());
  return std::unexpected(
      std::format("could not run {}: {}", command[0], std::generic_category().message(errno)));
}
// NOLINTEND(concurrency-mt-unsafe)

Outcome SetFault(const std::filesystem::path& folder, const std::string& gpu,
                 const std::string& kind) {
  const auto node = Node::Open(folder);
  if (!node) return std::unexpected(node.error());
  const auto gpu_fault = ParseFault<GpuFault>(kGpuFaults, kind);
  const auto driver_fault = ParseFault<DriverFault>(kDriverFaults, kind);
  const auto xid = ParseNumbered(kind, "xid=", 999);
  const auto instances = ParseNumbered(kind, "mig=", kMaxMigInstances);
  const auto* setting = std::ranges::find_if(
      kSettings, [&](const Setting& one) { return kind.starts_with(one.label); });
  const auto value = setting != kSettings.end() ? ParseNumbered(kind, setting->label, setting->most)
                                                : std::nullopt;
  if (!gpu_fault && !driver_fault && !xid && !instances && !value) {
    return std::unexpected(
        std::format("there is no fault '{}'; a GPU takes xid= or sticky=0 to 999, mig=0 to {}, "
                    "recovery=0 to 99, latency= or list-latency=0 to 60000, or one of "
                    "{::s}, and 'all' also {::s}",
                    kind, kMaxMigInstances, kGpuFaults, std::span(kDriverFaults).subspan(1)));
  }
  if (driver_fault && !gpu_fault && gpu != "all")
    return std::unexpected(std::format("'{}' affects the whole node; give 'all' as the GPU", kind));

  const int count = (*node)->config().gpu_count;
  bool found = false;
  for (int index = 0; index < count; ++index) {
    if (gpu != "all" && gpu != std::to_string(index)) continue;
    found = true;
    if (gpu_fault) (*node)->fault(index) = *gpu_fault;
    if (value) (*node)->state(index).*setting->field = *value;
    if (xid) (*node)->RaiseXid(index, *xid);
    if (instances) (*node)->state(index).mig_instances = static_cast<int>(*instances);
  }
  if (!found)
    return std::unexpected(
        std::format("there is no GPU '{}'; give 0 to {}, or 'all'", gpu, count - 1));
  if (driver_fault && gpu == "all") return (*node)->SetDriverFault(*driver_fault);
  return {};
}

Outcome PrintStatus(const std::filesystem::path& folder) {
  const auto node = Node::Open(folder);
  if (!node) return std::unexpected(node.error());
  std::print(R"({{"fault": "{}", "gpus": [)",
             kDriverFaults.at(std::to_underlying((*node)->driver_fault().load())));
  for (int gpu = 0; gpu < (*node)->config().gpu_count; ++gpu) {
    std::print("{}\n  {}", gpu > 0 ? "," : "", DescribeGpu(**node, gpu));
  }
  std::println("\n]}}");
  return {};
}

}  // namespace gpukeeper::sim
