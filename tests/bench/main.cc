#include <sys/resource.h>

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
#include "common/version.h"
#include "tests/bench/figures.h"
#include "tests/bench/report.h"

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
                                                 {"growth", MeasureGrowth}});

// It takes much of the GPU's memory, which a job there might be about to need.
Result<> CheckUnused(const Setting& setting) {
  GK_ASSIGN(const nvml::Processes processes, setting.nvml->ReadProcesses({setting.gpu}));
  if (processes.empty()) return {};
  return Fail(Reason::kInUse, "Process {} is using GPU {}. Pick an idle one with --gpu.",
              processes.begin()->first, setting.gpu);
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
  GK_TRY(CheckUnused(setting));

  std::println("gpukeeper {}, {}{}, driver {}, {} cores", kVersion, gpu.model,
               setting.simulated ? " (simulated: this says nothing of hardware)" : "",
               driver.version, std::thread::hardware_concurrency());
  if (setting.quick) std::println("With --quick the figures mean nothing.");
  PrintHeading();
  for (const Figure& figure : kFigures) {
    if (!only.empty() && !std::ranges::contains(only, figure.name)) continue;
    GK_TRY(CheckUnused(setting));
    GK_TRY(figure.measure(setting));
  }
  return {};
}

// For a thousand watchers' connections.
void RaiseFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

int Main(int argc, char** argv) {
  Setting setting{.folder = "/var/tmp", .usual_processes = 8};
  std::vector<std::string> only;
  CLI::App app(
      "Measures gpukeeper beside its baselines, with daemons and jobs of its own on an idle GPU. "
      "Exits with 0 if all could be measured, whether or not the targets were met.",
      "gpukeeper-bench");
  app.set_version_flag("--version", std::format("gpukeeper-bench {}", kVersion));
  app.add_option("figures", only, "Which to measure; by default all, in about three minutes")
      ->check(CLI::IsMember(kFigures | std::views::transform(&Figure::name) |
                            std::ranges::to<std::vector<std::string>>()));
  app.add_option("--gpu", setting.gpu, "The GPU's index")->capture_default_str();
  app.add_option("--dir", setting.folder,
                 "A folder on the disk that the daemon's state would be on")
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
    return app.exit(error) == 0 ? 0 : 2;
  }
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
