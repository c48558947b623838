#ifndef GPUKEEPER_CLIENT_CLI_COMPLETION_H_
#define GPUKEEPER_CLIENT_CLI_COMPLETION_H_

#include <CLI/CLI.hpp>
#include <span>
#include <string>
#include <vector>

namespace gpukeeper::cli {

// The scripts run the program with this word first, then the words typed so far.
inline constexpr std::string_view kCompleteWord = "__complete";

// Adds the command that prints a shell's script.
void AddCompletionCommand(CLI::App& program);

// What the last of `words`, which may be empty, could become. It never calls the daemon.
std::vector<std::string> Complete(CLI::App& program, std::span<const std::string> words);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_COMPLETION_H_
