#include "client/cli/fleet_commands.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <format>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "client/cli/fit_command.h"
#include "client/cli/fleet_run.h"
#include "client/cli/fleet_text.h"
#include "client/cli/words.h"

namespace gpukeeper::cli {
namespace {

// For the slowest node to answer at first, and for each call to one afterwards.
constexpr std::chrono::seconds kTimeout{3};
constexpr std::chrono::seconds kMaxCallTime{5};

bool HasFlag(const ChosenCommand& chosen, const std::string& name) {
  const CLI::Option* flag = chosen.command->get_option_no_throw(name);
  return flag != nullptr && flag->count() > 0;
}

bool ResumesAll(const ChosenCommand& chosen) {
  return chosen.words == "resume" && HasFlag(chosen, "--all");
}

absl::Status CheckSuitsFleet(const ChosenCommand& chosen) {
  constexpr std::array kReading = {"fit",      "node",   "devices",    "memory",       "processes",
                                   "topology", "events", "lease list", "context list", "queue"};
  if ((std::ranges::contains(kReading, chosen.words) && !HasFlag(chosen, "--follow")) ||
      ResumesAll(chosen))
    return absl::OkStatus();
  return absl::InvalidArgumentError(std::format(
      "--fleet is for resume --all, and for commands that read once: {}. Give others one --server.",
      absl::StrJoin(kReading, ", ")));
}

}  // namespace

FleetCommands::FleetCommands(const Command& program) : program_(&program.app()) {
  program.app()
      .add_option(
          "--fleet", addresses_,
          "Read many nodes: addresses with commas between, or a name that stands for several, "
          "such as the headless Service's")
      ->type_name("ADDRESSES")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->excludes("--server");
  program.app()
      .add_flag("--allow-empty", allows_empty_,
                "With --fleet, a name that has no addresses is no error")
      ->needs("--fleet");
  const Command fit =
      program.Add("fit", "List where this much GPU memory can be had, now or after reclaiming",
                  {"fit 4GiB", "fit 2GiB --gpus 2 --with-reclaim"}, nullptr);
  fit_ = &fit.app();
  fit.JobSize(
         "SIZE", [this](uint64_t bytes) { demand_.size_bytes = bytes; }, "On each GPU")
      ->required()
      ->type_name("");
  fit.GpuCount([this](uint32_t count) { demand_.device_count = count; },
               "How many GPUs of one node (default 1)");
  fit_->add_flag("--with-reclaim", always_survey_,
                 "Ask what reclaiming would give even if it fits somewhere now");
}

absl::Status FleetCommands::Run(const Action& action, ConnectionOptions connection,
                                bool json) const {
  const ChosenCommand chosen = ChosenIn(*program_);
  ABSL_RETURN_IF_ERROR(CheckSuitsFleet(chosen));
  if (fit_->parsed() && demand_.size_bytes == 0)
    return absl::InvalidArgumentError("SIZE must be above 0.");
  const auto patience = std::min<std::chrono::milliseconds>(kTimeout, connection.timeout);
  if (!ResumesAll(chosen))
    connection.timeout = std::min<std::chrono::milliseconds>(kMaxCallTime, connection.timeout);
  // Only each node's first message counts, so it need not sample faster.
  FleetOptions options{addresses_, connection, std::chrono::seconds(10)};
  if (addresses_.empty())
    options.addresses = {connection.address.empty() ? DefaultAddress() : connection.address};
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Fleet> fleet, Fleet::Start(options));
  // A large fleet gets as long as nodes keep answering.
  const auto count_live = [&] { return std::ranges::count_if(fleet->Nodes(), &FleetNode::live); };
  for (auto before = count_live(); !fleet->WaitUntilComplete(patience);) {
    const auto now = count_live();
    if (now - std::exchange(before, now) < static_cast<std::ptrdiff_t>(options.max_connecting))
      break;
  }
  std::vector<Fleet::NodePtr> nodes = fleet->Nodes();
  std::ranges::stable_sort(nodes, {}, &FleetNode::name);

  absl::Status missing = fleet->lookup_status();
  if (allows_empty_ && IsUnknownHost(missing)) missing = absl::OkStatus();
  for (const Fleet::NodePtr& node : nodes) missing.Update(About(*node, node->status));

  if (fit_->parsed()) {
    const absl::Status fits = ShowFit(nodes, demand_, always_survey_, json);
    // "No room" would mislead if no node has answered.
    return missing.ok() || std::ranges::any_of(nodes, &FleetNode::live) ? fits : missing;
  }
  if (chosen.has_arguments() || !ShowFromView(chosen.words, nodes, json)) {
    ABSL_RETURN_IF_ERROR(RunOnEach(action, nodes, json));
  }
  return missing;
}

}  // namespace gpukeeper::cli
