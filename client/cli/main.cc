#include <cstdlib>
#include <iostream>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "client/cli/child.h"
#include "client/cli/command.h"
#include "client/cli/completion.h"
#include "client/cli/exit_code.h"
#include "client/cli/fleet_commands.h"
#include "client/cli/global_options.h"
#include "client/cli/report.h"
#include "client/cli/run_command.h"
#include "client/cli/words.h"
#include "common/version.h"
#include "utf8_validity.h"

namespace gpukeeper::cli {
namespace {

constexpr std::string_view kFooter = R"(Examples:
  gpukeeper memory
  gpukeeper processes
  gpukeeper reclaim --gpu 0 --dry-run
  gpukeeper pool trim scratch --json

Sizes are written 4096, 512MiB, 1.5Gi or 8GB, and times 90s, 5m or 1h30m.

)";

absl::Status Flushed(absl::Status status) {
  if (!std::cout.flush()) status.Update(absl::UnknownError("Could not write to standard output."));
  return status;
}

absl::Status Run(const Action& action, const GlobalOptions& options) {
  if (!utf8_range::IsStructurallyValid(options.connection.reason))
    return absl::InvalidArgumentError("--reason must be UTF-8.");
  ABSL_ASSIGN_OR_RETURN(Client client, Client::Connect(options.connection));
  Invocation invocation(std::move(client), options.json);
  return Flushed(action(invocation));
}

int Main(std::vector<std::string> words) {
  CLI::App app("Looks at and manages a node's GPUs, through gpukeeperd.", "gpukeeper");
  app.fallthrough()->require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);
  app.set_version_flag("--version", "gpukeeper " + std::string(kVersion));
  Action action;
  GlobalOptions options;
  const Command program(app, action);
  AddGlobalOptions(program, options);
  for (const auto add : {AddDeviceCommands, AddTopCommand, AddWatchCommand, AddEventsCommand,
                         AddHealthCommands, AddProcessCommands, AddSuspensionCommands,
                         AddLeaseCommands, AddUsageCommand, AddContextCommands, AddLimitsCommands,
                         AddPoolCommands, AddBufferCommands, AddInstallCommand})
    add(program);
  RunCommand run(program);
  FleetCommands fleet(program);
  AddCompletionCommand(app);
  app.footer(std::string(kFooter) + std::string(kExitCodeHelp));

  if (!words.empty() && words[0] == kCompleteWord) {
    const std::vector<std::string> found = Complete(app, std::span(words).subspan(1));
    for (const std::string& word : found) std::cout << word << '\n';
    return found.empty() ? 1 : 0;
  }
  if (!words.empty() && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  const CommandLine line = Arrange(app, words);
  try {
    RefuseBlanks(line.own);
    app.parse(std::vector(line.own.rbegin(), line.own.rend()));
    if (run.chosen() && !fleet.chosen())
      run.SetEnvironment(line.command, options.connection.address);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return Report(absl::InvalidArgumentError(ExplainUsageError(app, error)),
                  std::ranges::contains(line.own, "--json"));
  }
  if (fleet.chosen())
    return Report(Flushed(fleet.Run(action, options.connection, options.json)), options.json);
  if (run.chosen() && !run.leases()) return BecomeCommand(line.command);
  if (run.chosen()) {
    // First, so that a typo makes no room at others' cost.
    int code = CheckProgram(line.command[0]);
    if (code != 0) return code;
    const absl::Status status = Run(run.Leased(line.command, code), options);
    return status.ok() ? code : Report(status, options.json);
  }
  if (!action) {
    std::cerr << app.help();
    return std::to_underlying(ExitCode::kUsage);
  }
  return Report(Run(action, options), options.json);
}

}  // namespace
}  // namespace gpukeeper::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  // gRPC's own log would repeat each error in other words.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  std::ios::sync_with_stdio(false);
  const int code = gpukeeper::cli::Main({argv + 1, argv + argc});
  std::cout.flush();
  // gRPC's threads may still be winding the last call down, and must not meet the exit handlers.
  std::_Exit(code);
}
