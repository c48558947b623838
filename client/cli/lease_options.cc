#include "client/cli/lease_options.h"

#include <string>

#include "client/cli/process_names.h"
#include "common/limits.h"

namespace gpukeeper::cli {

CLI::Option* AddLimitOption(const Command& command, std::optional<uint64_t>& limit_bytes,
                            std::string_view by_default) {
  return command.Size(
      "--limit", [&limit_bytes](uint64_t bytes) { limit_bytes = bytes; },
      std::format("The most that the holder can have on each GPU, or 'none' ({})", by_default),
      "none", UINT64_MAX);
}

CLI::Option* LeaseOptions::AddOptions(const Command& command) {
  CLI::App& app = command.app();
  CLI::Option* size = command.JobSize(
      "-m,--memory", [this](uint64_t bytes) { size_bytes = bytes; },
      "How much to lease on each GPU, the CUDA context of about 600MiB included");
  AddLimitOption(command, limit_bytes, "default --memory")->needs(size);
  const auto set_count = [this](uint32_t number) { count = number; };
  command.GpuCount(set_count, "How many GPUs, NVLink peers first (default 1)")->needs(size);
  app.add_option("-g,--gpu", gpus,
                 "The GPUs to choose from, with commas between (default all, or for run those in "
                 "CUDA_VISIBLE_DEVICES)")
      ->type_name("GPU")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->needs(size);
  app.add_flag("--may-reclaim", may_reclaim,
               "If there is no room, take caches from those who allow it")
      ->needs(size);
  app.add_option(
         "--may-suspend", may_suspend,
         "If there is still no room, suspend as few of these as will do, earlier ones first")
      ->type_name("PID")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->needs(size);
  app.add_option("--priority", priority,
                 "Higher goes first, and suspends lower jobs that allow it (default 0)")
      ->type_name("NUMBER")
      ->check(CLI::Range(-kMaxPriority, kMaxPriority).description(""))
      ->needs(size);
  app.add_option("--placement", placement,
                 std::format("The fullest GPU that fits, or the emptiest (default {})", placement))
      ->type_name("pack|spread")
      ->transform(CLI::IsMember({"pack", "spread"}, CLI::ignore_case).description(""))
      ->needs(size);
  command
      .Duration(
          "--wait", [this](std::chrono::milliseconds time) { wait = time; },
          "How long to wait in the queue (default not at all)")
      ->needs(size);
  return size;
}

absl::StatusOr<v1::BatchCreateLeasesRequest> LeaseOptions::ToRequest(Invocation& cli) const {
  if (size_bytes == 0) return absl::InvalidArgumentError("--memory must be above 0.");
  v1::BatchCreateLeasesRequest request;
  request.mutable_lease()->set_size_bytes(size_bytes);
  if (limit_bytes) request.mutable_lease()->set_limit_bytes(*limit_bytes);
  request.set_count(count.value_or(1));
  request.set_may_reclaim(may_reclaim);
  request.mutable_lease()->set_priority(priority);
  request.set_spread(placement == "spread");
  request.set_queue(wait.count() > 0);
  for (const std::string& gpu : gpus) {
    ABSL_ASSIGN_OR_RETURN(*request.add_devices(), cli.FindGpu(gpu));
  }
  for (const std::string& process : may_suspend) {
    ABSL_ASSIGN_OR_RETURN(*request.add_may_suspend(), FindProcess(cli, process));
  }
  return request;
}

}  // namespace gpukeeper::cli
