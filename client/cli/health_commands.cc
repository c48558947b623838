#include <format>

#include "client/cli/command.h"
#include "client/cli/device_text.h"
#include "google/protobuf/util/time_util.h"

namespace gpukeeper::cli {
namespace {

template <typename Request>
absl::StatusOr<Request> RequestFor(Invocation& cli, const std::string& gpu) {
  Request request;
  ABSL_ASSIGN_OR_RETURN(*request.mutable_name(), cli.FindGpu(gpu));
  return request;
}

std::string MillisecondsIf(bool present, const google::protobuf::Duration& time) {
  const auto microseconds =
      static_cast<double>(google::protobuf::util::TimeUtil::DurationToMicroseconds(time));
  return present ? std::format("{:.2f} ms", microseconds / 1000) : "-";
}

void DescribeHealth(Invocation& cli, const std::string& name, const v1::Health& health) {
  std::vector<Row> rows = DetailsOf(health);
  rows.insert(rows.begin(), {"GPU", cli.GpuLabel(name)});
  PrintFields(rows);
}

absl::Status Probe(Invocation& cli, const std::string& gpu) {
  ABSL_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::ProbeDeviceRequest>(cli, gpu));
  ABSL_ASSIGN_OR_RETURN(const auto probe,
                        Invocation::Await(cli.client().AsyncProbeDevice(request)));
  cli.Print(probe, [&] {
    PrintFields({
        {"GPU", cli.GpuLabel(probe.name())},
        {"Probe", probe.passed() ? Cell("passed", Color::kGreen) : Cell("failed", Color::kRed)},
        {"Context", MillisecondsIf(probe.has_context_duration(), probe.context_duration())},
        {"Copy to the GPU",
         MillisecondsIf(probe.has_copy_to_device_duration(), probe.copy_to_device_duration())},
        {"Kernel", MillisecondsIf(probe.has_kernel_duration(), probe.kernel_duration())},
        {"Copy back",
         MillisecondsIf(probe.has_copy_to_host_duration(), probe.copy_to_host_duration())},
        {"In all", MillisecondsIf(probe.has_total_duration(), probe.total_duration())},
    });
  });
  return Trouble(probe);
}

absl::Status Cordon(Invocation& cli, const std::string& gpu) {
  ABSL_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::CordonDeviceRequest>(cli, gpu));
  return cli.Print(cli.client().AsyncCordonDevice(request), [&](const auto& response) {
    DescribeHealth(cli, response.name(), response.health());
  });
}

absl::Status Uncordon(Invocation& cli, const std::string& gpu) {
  ABSL_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::UncordonDeviceRequest>(cli, gpu));
  return cli.Print(cli.client().AsyncUncordonDevice(request), [&](const auto& response) {
    DescribeHealth(cli, response.name(), response.health());
  });
}

absl::Status ClearFaults(Invocation& cli, const std::string& gpu) {
  ABSL_ASSIGN_OR_RETURN(const auto request, RequestFor<v1::ClearDeviceFaultsRequest>(cli, gpu));
  return cli.Print(cli.client().AsyncClearDeviceFaults(request), [&](const auto& response) {
    for (const v1::Fault& fault : response.cleared())
      Out() << Render("Cleared " + fault.reason() + ".", stdout) << '\n';
    if (!response.has_health()) {
      Out() << "The driver no longer lists the GPU, and it is forgotten.\n";
      return;
    }
    if (response.cleared().empty()) Out() << "It had no faults to clear.\n";
    DescribeHealth(cli, response.name(), response.health());
  });
}

absl::Status Detach(Invocation& cli) {
  return cli.Print(cli.client().AsyncDetachDriver({}), [](const auto&) {
    Out() << "The daemon has let go of the driver, until 'gpukeeper driver attach' or a reboot.\n";
  });
}

absl::Status Attach(Invocation& cli) {
  return cli.Print(cli.client().AsyncAttachDriver({}), [](const auto& response) {
    const v1::Node& node = response.node();
    Out() << Render(std::format("Driver {} has {} GPU(s).", node.driver_version(),
                                node.device_count()),
                    stdout)
          << '\n';
  });
}

}  // namespace

void AddHealthCommands(const Command& program) {
  const auto gpu = std::make_shared<std::string>();
  const auto add = program.Adder(gpu);
  add("probe", "Try a GPU out with a copy and a small kernel", {"probe 0"}, Probe).OnGpu(*gpu);
  add("cordon", "Tell schedulers to place nothing more on a GPU",
      {"cordon 0 --reason 'fan is loud'"}, Cordon)
      .OnGpu(*gpu);
  add("uncordon", "Lift a cordon", {"uncordon 0"}, Uncordon).OnGpu(*gpu);
  add("clear-faults", "Drop a GPU's faults, once it is mended",
      {"clear-faults 0 --reason 'was reset'"}, ClearFaults)
      .OnGpu(*gpu);
  const Command driver =
      program.Group("driver", "Get out of the way of a driver upgrade or a GPU reset");
  driver.Add("detach", "Close every handle on the driver", {"driver detach --reason upgrade"},
             Detach);
  driver.Add("attach", "Load the driver again", {"driver attach"}, Attach);
}

}  // namespace gpukeeper::cli
