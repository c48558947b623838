#include <cstdlib>
#include <fstream>
#include <iostream>
#include <sstream>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "client/cli/child.h"
#include "client/cli/command.h"
#include "client/cli/completion.h"
#include "client/cli/exit_code.h"
#include "client/cli/fleet_commands.h"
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

struct GlobalOptions {
  ConnectionOptions connection{.timeout = std::chrono::seconds(60), .retry = {.max_attempts = 3}};
  bool json = false;

  TlsOptions& tls() { return connection.tls ? *connection.tls : connection.tls.emplace(); }
};

void AddGlobalOptions(const Command& program, GlobalOptions& options) {
  CLI::App& app = program.app();
  app.add_option(
         "-s,--server", options.connection.address,
         "HOST:PORT or a socket's path. By default $GPUKEEPER_SERVER, or else the local daemon")
      ->type_name("ADDRESS");
  app.add_flag("--json", options.json, "Print the daemon's response in the Protobuf JSON mapping");
  app.add_option("--reason", options.connection.reason,
                 "Why you make a change, for the event history")
      ->type_name("TEXT");
  program.Duration(
      "--timeout", [&](std::chrono::milliseconds timeout) { options.connection.timeout = timeout; },
      "For each call to the daemon (default 60s)");

  app.add_option_function<std::string>(
         "--tls-dir", [&](const std::string& folder) { options.tls().folder = folder; },
         "A folder with your tls.crt and tls.key, and ca.crt. By default $GPUKEEPER_TLS_DIR")
      ->type_name("FOLDER")
      ->group("TLS");
  app.add_flag_callback(
         "--tls", [&] { options.tls(); }, "Use TLS. Each other option here implies it")
      ->group("TLS");
  const auto add_pem = [&](const std::string& name, std::string TlsOptions::* field,
                           const std::string& help) {
    const auto read = [&options, name, field](const std::string& path) {
      std::ostringstream text;
      if (!(text << std::ifstream(path).rdbuf()))
        throw CLI::ValidationError(name, "'" + path + "' is missing, empty or unreadable");
      options.tls().*field = text.str();
    };
    app.add_option_function<std::string>(name, read, help)->type_name("FILE")->group("TLS");
  };
  add_pem("--tls-ca", &TlsOptions::authorities,
          "Who signed the server's certificate. By default, the system's authorities");
  add_pem("--tls-cert", &TlsOptions::certificate, "Your certificate, for mutual TLS");
  add_pem("--tls-key", &TlsOptions::private_key, "Its private key");
  app.add_option_function<std::string>(
         "--tls-server-name", [&](const std::string& name) { options.tls().server_name = name; },
         "The name in the server's certificate (default gpukeeper)")
      ->type_name("NAME")
      ->group("TLS");
}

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
  for (const auto add :
       {AddDeviceCommands, AddTopCommand, AddWatchCommands, AddHealthCommands, AddProcessCommands,
        AddSuspensionCommands, AddLeaseCommands, AddContextCommands, AddLimitsCommands,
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
