
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <print>
#include <ranges>
#include <string>
#include <string_view>
#include <thread>
#include <tuple>
#include <vector>

#include "CLI/CLI.hpp"
#include "bench/figures.h"
#include "bench/report.h"
#include "common/program/file_limit.h"
#include "common/version.h"
#include "core/base/bytes.h"
#include "core/base/text_file.h"
#include "core/executor/suspension_mark.h"

namespace gpukeeper::bench {
namespace {

struct Figure {
  std::string_view name;
  Result<> (*measure)(const Setting&);
};

constexpr auto kFigures = std::to_array<Figure>({{"memory", MeasureMemoryInfo},
                                                 {"workload", MeasureWorkloadCalls},
                                                 {"lease", MeasureLeases},
                                                 {"watch", MeasureWatching},
                                                 {"idle", MeasureIdling},
                                                 {"growth", MeasureGrowth},
                                                 {"suspend", MeasureSuspension},
                                                 {"gate", MeasureGate},
                                                 {"lend", MeasureLending},
                                                 {"models", MeasureModels},
                                                 {"training", MeasureTraining}});

// It takes much of the GPU's memory, which a job there might be about to need.
Result<> CheckUnused(const Setting& setting) {
  GK_ASSIGN(const nvml::Processes processes, setting.nvml->ReadProcesses({setting.gpu}));
  if (!processes.empty()) {
    return Fail(Reason::kInUse, "Process {} is using GPU {}. Pick an idle one with --gpu.",
                processes.begin()->first, setting.gpu);
  }
  GK_ASSIGN(const nvml::Memory memory, setting.nvml->ReadMemory({setting.gpu}));
  if (memory.used_bytes <= 256 * kMiB) return {};
  return Fail(Reason::kInUse,
              "GPU {} has {} in use, perhaps for a lease. Pick an idle one with --gpu.",
              setting.gpu, FormatBytes(memory.used_bytes));
}

// Its daemons would take such a job for a forgotten one, and resume it.
Result<> CheckNoneSuspended(const nvml::Nvml& nvml) {
  GK_ASSIGN(const unsigned count, nvml.CountDevices());
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto mark = SuspensionMark::FindIn(ReadTextFile(entry.path() / "maps").value_or(""));
    for (unsigned index = 0; mark && index < count; ++index) {
      if (nvml.ReadIdentity({index}).value_or({}).uuid != mark->gpu) continue;
      return Fail(Reason::kInUse, "Process {} is suspended. Try again when it has resumed.",
                  entry.path().filename().native());
    }
  }
  return {};
}

Result<> CheckFree(const Setting& setting) {
  GK_TRY(CheckUnused(setting));
  return CheckNoneSuspended(*setting.nvml);
}

Result<> Run(Setting setting, const std::vector<std::string>& only) {
  setting.package = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  setting.folder = std::filesystem::absolute(setting.folder);
  GK_ASSIGN(const auto nvml, nvml::Nvml::Load());
  setting.nvml = nvml.get();
  setting.simulated = nvml::Nvml::SimulatedDeviceFolder().has_value();
  GK_ASSIGN(const nvml::DriverInfo driver, nvml->ReadDriverInfo());
  if (setting.gpu >= driver.device_count)
    return Fail(Reason::kNotFound, "There is no GPU {}: the node has {}.", setting.gpu,
                driver.device_count);
  GK_ASSIGN(const nvml::Identity gpu, nvml->ReadIdentity({setting.gpu}));
  setting.uuid = gpu.uuid;

  GK_TRY(CheckFree(setting));

  std::println("gpukeeper {}, {}, driver {}, {} cores", kVersion, gpu.model,

               driver.version, std::thread::hardware_concurrency());
  if (setting.quick || setting.simulated)
    std::println("On the simulator, or with --quick, the figures say nothing of hardware.");
  PrintHeading();
  for (const Figure& figure : kFigures) {
    if (!only.empty() && !std::ranges::contains(only, figure.name)) continue;
    GK_TRY(CheckFree(setting));
    GK_TRY(figure.measure(setting));
  }
  return {};
}

int Main(int argc, char** argv) {
  Setting setting{.folder = "/var/tmp", .usual_processes = 8};
  std::vector<std::string> only;
  CLI::App app(
      "Measures gpukeeper beside its baselines, with daemons and jobs of its own on an idle GPU. "
      "Exits with 0 if all could be measured, whether or not the targets were met.",
      "gpukeeper-bench");
  app.set_version_flag("--version", std::format("gpukeeper-bench {}", kVersion));
  app.add_option("figures", only, "Which to measure; by default all, in about a quarter of an hour")
      ->check(CLI::IsMember(kFigures | std::views::transform(&Figure::name) |
                            std::ranges::to<std::vector<std::string>>()));
  app.add_option("--gpu", setting.gpu, "The GPU's index")->capture_default_str();
  app.add_option("--dir", setting.folder,
                 "A writable folder on the disk that the daemon's state would be on")
      ->check(CLI::ExistingDirectory)
      ->capture_default_str();
  app.add_option("--processes", setting.usual_processes,
                 "The usual number; growth runs ten times as many")
      ->check(CLI::Range(1, 25))
      ->capture_default_str();
  app.add_flag("--trust-pids", setting.trust_pids, "Passed on to the daemons");
  app.add_flag("--quick", setting.quick, "Only check that it all runs");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    std::println(stderr, "gpukeeper-bench: {}. See 'gpukeeper-bench --help'.", error.what());
    return 2;
  }
  // For a thousand watchers' connections.
  RaiseFileLimit();
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE})
    std::ignore = std::signal(signal, Interrupt);
  const Result<> done = Run(setting, only);
  if (!done)
    std::println(stderr, "gpukeeper-bench: {}",
                 CheckNotInterrupted().error_or(done.error()).message);
  return done ? 0 : 1;
}

}  // namespace
}  // namespace gpukeeper::bench

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  return gpukeeper::bench::Main(argc, argv);
}
