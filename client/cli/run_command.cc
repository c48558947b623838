#include "client/cli/run_command.h"

#include <algorithm>
#include <filesystem>
#include <format>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/agent_library.h"
#include "client/cli/leased_run.h"
#include "common/limits.h"
#include "common/permissions.h"
#include "common/text.h"
#include "common/units.h"

namespace gpukeeper::cli {
namespace {

constexpr const char* kSocket = "GPUKEEPER_AGENT_SOCKET";
constexpr const char* kAllow = "GPUKEEPER_ALLOW";

void SetVariable(const char* name, const std::string& value) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has been started.
  if (!value.empty()) setenv(name, value.c_str(), 1);
}

bool AreTokens(const std::string& text) {
  const std::vector<std::string> tokens =
      absl::StrSplit(text, absl::ByAnyChar(kListSeparators), absl::SkipEmpty());
  return std::ranges::all_of(tokens, [](const std::string& token) {
    return token.size() == kTokenDigits && std::ranges::all_of(token, absl::ascii_isxdigit);
  });
}

std::string FindAgent() {
  const absl::StatusOr<std::filesystem::path> agent = AgentToInject();
  if (!agent.ok()) throw CLI::ValidationError(std::string(agent.status().message()));
  return *agent;
}

}  // namespace

RunCommand::RunCommand(const Command& program) {
  const Command run = program.Add(
      "run", "Run a program with the agent, and with --memory on GPU memory that is leased for it",
      {"run -- python3 --version", "run --allow reclaim,suspend -- nice python3 --version",
       "run --memory 2GiB --gpus 2 --wait 10m -- python3 --version"},
      nullptr);
  app_ = &run.app();
  app_->usage("gpukeeper run [OPTIONS] [--] COMMAND...");
  app_->add_option("--allow", allow_,
                   "What the daemon may do, with commas and in place of $GPUKEEPER_ALLOW and the "
                   "daemon's default: "
                   "reclaim its caches and unused lease for others; suspend it, as when it is "
                   "idle; synchronize, which breaks a CUDA graph capture; set limits; or none")
      ->type_name("reclaim|suspend|synchronize|limits")
      ->allow_extra_args(false);
  lease_options_.placement = "spread";
  memory_ = lease_options_.AddOptions(run);
}

void RunCommand::SetEnvironment(const std::vector<std::string>& command,
                                const std::string& address) const {
  if (command.empty()) throw CLI::RequiredError("COMMAND");
  const std::string allow = allow_.empty() ? ReadVariable(kAllow) : absl::StrJoin(allow_, ",");
  if (const Permissions parsed = Permissions::Parse(allow); !parsed.unknown.empty()) {
    throw CLI::ValidationError(std::format("'{}' cannot be allowed. Give any of {}, or none alone",
                                           parsed.unknown[0],
                                           absl::StrJoin(kPermissionNames, ", ")));
  }
  if (const std::string wait = ReadVariable("GPUKEEPER_WAIT"); !wait.empty()) {
    if (const auto parsed = ParseDuration(wait); !parsed)
      throw CLI::ValidationError("GPUKEEPER_WAIT", parsed.error());
  }
  // A lease's id in its place would leave the job shut out by its own hold.
  if (!leases() && !AreTokens(ReadVariable("GPUKEEPER_LEASE"))) {
    throw CLI::ValidationError(
        "GPUKEEPER_LEASE", "give the tokens that 'gpukeeper lease create' printed, not the ids");
  }
  if (leases() && !ReadVariable("GPUKEEPER_LEASE_SLURM").empty()) {
    throw CLI::ValidationError("--memory",
                               "this Slurm job has the memory of its shards already. Leave it out");
  }
  SetVariable(kInjectionVariable, FindAgent());
  SetVariable(kAllow, allow.empty() && !allow_.empty() ? "none" : allow);
  if (!address.empty() && AgentSocketBeside(address).empty())
    throw CLI::ValidationError(
        "--server",
        "an agent reaches only this node's daemon, so give the path of its api.sock or user.sock");
  if (!address.empty() || ReadVariable(kSocket).empty())
    SetVariable(kSocket, AgentSocketBeside(address.empty() ? DefaultAddress() : address));
  if (leases() && address.empty() && AgentSocketBeside(DefaultAddress()).empty()) {
    throw CLI::ValidationError(
        "--memory", "no socket of this node's daemon is in reach. Give its path with --server");
  }
}

Action RunCommand::Leased(const std::vector<std::string>& command, int& code) const {
  return [this, command, &code](Invocation& cli) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(code, RunLeased(cli, lease_options_, command));
    return absl::OkStatus();
  };
}

}  // namespace gpukeeper::cli
