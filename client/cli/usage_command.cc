#include <algorithm>
#include <cmath>
#include <format>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "client/cli/command.h"
#include "client/cli/follow.h"
#include "google/protobuf/util/time_util.h"

namespace gpukeeper::cli {
namespace {

struct UsageArguments {
  std::chrono::milliseconds since = std::chrono::days(7);
  std::string by = "user";
  bool csv = false;
};

// A spreadsheet would run a cell that begins like a formula.
std::string CsvCell(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  if (text.find_first_of(",;\"\r\n") == std::string::npos) return text;
  return '"' + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + '"';
}

// '#' for what was used, and '.' for what was idle.
std::string UsageBar(const v1::Usage& usage, double largest) {
  const double scale = largest > 0 ? 30 / largest : 0;
  std::string bar(std::lround(usage.used_gib_hours() * scale), '#');
  bar.resize(std::lround((usage.used_gib_hours() + usage.idle_gib_hours()) * scale), '.');
  return bar;
}

void DescribeUsage(Invocation& cli, const UsageArguments& arguments,
                   const v1::GetUsageResponse& response) {
  const auto label = [&](const v1::Usage& usage) {
    return arguments.by == "gpu" ? cli.GpuLabel(usage.key()) : usage.key();
  };
  if (arguments.csv) {
    Out() << arguments.by << ",leased_gib_hours,used_gib_hours,idle_gib_hours\n";
    for (const v1::Usage& usage : response.usages())
      Out() << std::format("{},{:.6f},{:.6f},{:.6f}\n", CsvCell(label(usage)),
                           usage.leased_gib_hours(), usage.used_gib_hours(),
                           usage.idle_gib_hours());
    return;
  }
  if (response.usages().empty()) {
    Out() << "No memory was leased or used in that time.\n";
    return;
  }
  const double largest = response.usages(0).used_gib_hours() + response.usages(0).idle_gib_hours();
  const auto figure = [&](double hours) {
    return std::format("{:.{}f}", hours, largest < 10 ? 3 : 1);
  };
  std::vector<Row> rows;
  for (const v1::Usage& usage : response.usages())
    rows.push_back({OrDash(label(usage)), figure(usage.leased_gib_hours()),
                    figure(usage.used_gib_hours()), figure(usage.idle_gib_hours()),
                    UsageBar(usage, largest)});
  Out() << "GiB-hours since " << TimeOf(response.start_time()) << ".\n";
  PrintTable({absl::AsciiStrToUpper(arguments.by), ">LEASED", ">USED", ">IDLE", "# USED  . IDLE"},
             rows);
}

absl::Status ShowUsage(Invocation& cli, const UsageArguments& arguments) {
  using google::protobuf::util::TimeUtil;
  if (arguments.csv && cli.json())
    return absl::InvalidArgumentError("Give --csv or --json, not both.");
  v1::GetUsageRequest request;
  *request.mutable_start_time() =
      TimeUtil::GetCurrentTime() - TimeUtil::MillisecondsToDuration(arguments.since.count());
  if (arguments.by == "pod") request.set_group_by(v1::GetUsageRequest::POD);
  if (arguments.by == "job") request.set_group_by(v1::GetUsageRequest::JOB);
  if (arguments.by == "gpu") request.set_group_by(v1::GetUsageRequest::DEVICE);
  return cli.Print(cli.client().AsyncGetUsage(request), [&](const v1::GetUsageResponse& response) {
    DescribeUsage(cli, arguments, response);
    if (response.truncated()) Warn("Smaller ones are left out. Give a shorter --since.");
  });
}

}  // namespace

void AddUsageCommand(const Command& program) {
  const auto arguments = std::make_shared<UsageArguments>();
  const Command usage = program.Adder(arguments)(
      "usage", "Show who has leased and used how much memory, in GiB-hours",
      {"usage", "usage --since 30d --by gpu --csv"}, ShowUsage);
  usage.Duration(
      "--since", [arguments](std::chrono::milliseconds time) { arguments->since = time; },
      "How far back, rounded to a whole hour (default 7d)");
  usage.app()
      .add_option("--by", arguments->by, "What each row is for (default user)")
      ->type_name("user|job|pod|gpu")
      ->transform(CLI::IsMember({"user", "job", "pod", "gpu"}, CLI::ignore_case).description(""));
  usage.app().add_flag("--csv", arguments->csv, "Print CSV");
}

}  // namespace gpukeeper::cli
