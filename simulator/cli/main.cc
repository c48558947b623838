#include <CLI/CLI.hpp>
#include <cstdio>
#include <map>
#include <print>

#include "common/units.h"
#include "common/version.h"
#include "simulator/cli/commands.h"
#include "simulator/cli/workload.h"
#include "simulator/node/node.h"

namespace gpukeeper::sim {
namespace {

CLI::Option* AddSize(CLI::App& command, const std::string& flag, uint64_t& bytes,
                     const std::string& help) {
  const auto to_bytes = [](const std::string& text) {
    const auto size = ParseSize(text);
    if (!size) throw CLI::ValidationError(size.error());
    return std::to_string(*size);
  };
  return command.add_option(flag, bytes, help)->type_name("SIZE")->transform(to_bytes);
}

int Main(int argc, char** argv) {
  CLI::App app("Simulates a node with NVIDIA GPUs, for programs that use the CUDA driver or NVML.",
               "gpukeeper-sim");
  app.require_subcommand(1);
  app.set_version_flag("--version", "gpukeeper-sim " + std::string(kVersion));
  Outcome outcome;
  std::string folder;
  const auto add_command = [&](const std::string& name, const std::string& help) {
    CLI::App* command = app.add_subcommand(name, help);
    command->add_option("DIR", folder, "The node's folder")->required();
    return command;
  };

  const std::map<int, int> cuda_versions = {
      {525, 12000}, {535, 12020}, {550, 12040}, {570, 12080}, {580, 13000}};
  NodeConfig config{.memory_bytes = 80 * kGiB};
  CLI::App* create = add_command("create", "Make a simulated node");
  create->add_option("--gpus", config.gpu_count, "How many GPUs (default 1)")
      ->check(CLI::Range(1, kMaxGpus));
  AddSize(*create, "--memory", config.memory_bytes,
          "What can be allocated on each (default 80GiB)");
  create->add_option("--driver", config.driver_branch, "The driver's branch (default 580)")
      ->check(CLI::IsMember(cuda_versions));
  create->add_flag("--reverse-cuda-order", config.reverse_cuda_order,
                   "Let CUDA number the GPUs in the opposite order to NVML");
  std::string nvlinks = "switch";
  const std::map<std::string, NvLinks> wirings = {
      {"switch", NvLinks::kSwitch}, {"pairs", NvLinks::kPairs}, {"none", NvLinks::kNone}};
  create->add_option("--nvlink", nvlinks, "How the GPUs are linked (default switch)")
      ->check(CLI::IsMember(wirings));
  create
      ->add_option("--nvlink-count", config.nvlink_count,
                   "How many links each GPU has (default 18)")
      ->check(CLI::Range(12, 36));
  create->callback([&] {
    config.nvlinks = wirings.at(nvlinks);
    if (config.memory_bytes < kMiB)
      throw CLI::ValidationError("--memory", "give at least 1MiB, with its unit");
    config.cuda_version = cuda_versions.at(config.driver_branch);
    outcome = Node::Create(folder, config);
  });

  std::vector<std::string> command;
  CLI::App* run = add_command("run", "Execute a program on a node: run DIR -- COMMAND...");
  run->add_option("COMMAND", command, "The program and its arguments")->required();
  run->callback([&] { outcome = RunOnNode(folder, command); });

  std::string gpu;
  std::string kind;
  CLI::App* fault = add_command("fault", "Set or clear a fault, for running programs too");
  fault->add_option("GPU", gpu, "An index, or 'all'")->required();
  fault
      ->add_option("KIND", kind,
                   "lost, hang, xid=N, mig=N, latency=MS, none and more: see docs/simulator.md")
      ->required();
  fault->callback([&] { outcome = SetFault(folder, gpu, kind); });

  add_command("status", "Print each GPU's memory, processes and fault as JSON")->callback([&] {
    outcome = PrintStatus(folder);
  });

  WorkloadOptions job{.live_bytes = kGiB};
  CLI::App* workload =
      app.add_subcommand("workload", "A sample job that holds GPU memory until it is stopped");
  AddSize(*workload, "--live", job.live_bytes, "Memory in use (default 1GiB)");
  AddSize(*workload, "--cached", job.cached_bytes, "Memory that its pool keeps unused (default 0)");
  workload->add_option("--device", job.device, "CUDA's number for the GPU (default 0)");
  const auto set_period = [&](const std::string& text) {
    const auto period = ParseDuration(text);
    if (!period) throw CLI::ValidationError("--every", period.error());
    job.period = *period;
  };
  workload
      ->add_option_function<std::string>(
          "--every", set_period, "Read the data this often, as a server would (default never)")
      ->type_name("TIME");
  workload->callback([&] { outcome = RunWorkload(job); });

  CLI11_PARSE(app, argc, argv);
  if (!outcome) std::println(stderr, "gpukeeper-sim: {}", outcome.error());
  return outcome ? 0 : 1;
}

}  // namespace
}  // namespace gpukeeper::sim

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  return gpukeeper::sim::Main(argc, argv);
}
