#ifndef GPUKEEPER_CLIENT_CLI_COMMAND_H_
#define GPUKEEPER_CLIENT_CLI_COMMAND_H_

#include <CLI/CLI.hpp>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "client/cli/invocation.h"

namespace gpukeeper::cli {

using Action = std::function<absl::Status(Invocation&)>;

// Declares a command. After parsing, `chosen` holds the action of the one that was typed.
class Command {
 public:
  Command(CLI::App& app, Action& chosen) : app_(&app), chosen_(&chosen) {}

  CLI::App& app() const { return *app_; }

  // A command that only holds others. It answers to its singular and its plural.
  Command Group(const std::string& name, const std::string& summary) const;
  // `examples` are command lines without the program's name.
  Command Add(const std::string& name, const std::string& summary,
              const std::vector<std::string>& examples, Action action) const;
  // Returns an Add for commands that share `arguments`. In place of an action it takes a function
  // of the invocation and of those.
  template <typename Arguments>
  auto Adder(const std::shared_ptr<Arguments>& arguments) const {
    return [parent = *this, arguments](const char* name, const char* summary,
                                       const std::vector<std::string>& examples, auto* run) {
      return parent.Add(name, summary, examples,
                        [arguments, run](Invocation& cli) { return run(cli, *arguments); });
    };
  }

  // The positional argument that says what to act on, and --gpu.
  const Command& On(Target& target, const std::string& form, const std::string& help) const;
  const Command& OnContext(Target& target) const;

  // A GPU, as the first argument or after --gpu.
  const Command& OnGpu(std::string& gpu) const;

  // Options whose values are typed with units. A `word`, such as "never", stands for `its_value`.
  CLI::Option* Size(const std::string& name, const std::function<void(uint64_t)>& set,
                    const std::string& help, const std::string& word = "",
                    uint64_t its_value = 0) const;
  // What a job needs on a GPU.
  CLI::Option* JobSize(const std::string& name, const std::function<void(uint64_t)>& set,
                       const std::string& help) const;
  CLI::Option* Count(const std::string& name, const std::function<void(uint64_t)>& set,
                     const std::string& help) const;
  CLI::Option* Duration(const std::string& name,
                        const std::function<void(std::chrono::milliseconds)>& set,
                        const std::string& help) const;

  // --gpus: how many of one node, as many as a batch of leases can have.
  CLI::Option* GpuCount(const std::function<void(uint32_t)>& set, const std::string& help) const;

 private:
  CLI::App* app_;
  Action* chosen_;
};

inline constexpr const char* kGpuHelp =
    "The GPU's index, UUID or a unique start of it, or PCI address";

// Each adds its commands to the program's.
void AddDeviceCommands(const Command& program);
void AddWatchCommand(const Command& program);
void AddEventsCommand(const Command& program);
void AddTopCommand(const Command& program);
void AddHealthCommands(const Command& program);
void AddProcessCommands(const Command& program);
void AddSuspensionCommands(const Command& program);
void AddLeaseCommands(const Command& program);
void AddUsageCommand(const Command& program);
void AddContextCommands(const Command& program);
void AddLimitsCommands(const Command& program);
void AddPoolCommands(const Command& program);
void AddBufferCommands(const Command& program);
void AddInstallCommand(const Command& program);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_COMMAND_H_
