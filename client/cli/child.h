#ifndef GPUKEEPER_CLIENT_CLI_CHILD_H_
#define GPUKEEPER_CLIENT_CLI_CHILD_H_

#include <sys/types.h>

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace gpukeeper::cli {

// These return a shell's exit code: 127 or 126, with a message, for a command that cannot be run.

// Returns only then.
int BecomeCommand(std::vector<std::string> command);

// 0 if the program is there to be run.
int CheckProgram(const std::string& program);

// Passes signals on to the command, and waits for it. One that a signal has ended gives 128 and the
// signal's number. `variables` are added to the environment.
int RunChild(std::vector<std::string> command, const std::map<std::string, std::string>& variables,
             const std::function<void(pid_t)>& on_start);

// After RunChild, they include the descendants that the command has left behind.
std::set<pid_t> LiveChildren();

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_CHILD_H_
