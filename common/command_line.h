#ifndef GPUKEEPER_COMMON_COMMAND_LINE_H_
#define GPUKEEPER_COMMON_COMMAND_LINE_H_

#include <span>
#include <string>

namespace gpukeeper {

// The file name of the script that a command runs, or the module after its -m. Empty for neither.
std::string ScriptOf(std::span<const std::string> words);

// The program's file name and the script, as in "python train.py".
std::string SummarizeCommand(std::span<const std::string> words);

}  // namespace gpukeeper

#endif  // GPUKEEPER_COMMON_COMMAND_LINE_H_
