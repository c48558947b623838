#ifndef GPUKEEPER_CLIENT_CLI_WORDS_H_
#define GPUKEEPER_CLIENT_CLI_WORDS_H_

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

namespace gpukeeper::cli {

struct CommandLine {
  // "--size 8 GB" and "--timeout 5m 30s" have one value each here. Left apart, the last word would
  // be taken for a file or a name.
  std::vector<std::string> own;
  // What `run` is to execute, untouched.
  std::vector<std::string> command;
};
CommandLine Arrange(const CLI::App& program, const std::vector<std::string>& words);

// Throws a CLI::ParseError for an empty argument, which is mostly an unset shell variable.
void RefuseBlanks(const std::vector<std::string>& words);

// The innermost command that was parsed, or else the program.
struct ChosenCommand {
  // "lease list". Empty for the program.
  std::string words;
  const CLI::App* command;

  bool has_arguments() const { return !command->parse_order().empty(); }
};
ChosenCommand ChosenIn(const CLI::App& program);

// Those directly under it, whether typed or not.
std::vector<const CLI::App*> CommandsOf(const CLI::App& command);

// The error, a similar command if one was mistyped, and where to find help.
std::string ExplainUsageError(const CLI::App& program, const CLI::ParseError& error);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_WORDS_H_
