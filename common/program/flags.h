#ifndef GPUKEEPER_COMMON_PROGRAM_FLAGS_H_
#define GPUKEEPER_COMMON_PROGRAM_FLAGS_H_

#include <string>
#include <vector>

namespace gpukeeper {

// Sets what --help and --version print. --help lists the flags that are defined under `folder`.
void DescribeProgram(const std::string& name, const std::string& summary,
                     const std::string& folder);

// absl::ParseCommandLine, with these differences. White space around a value or a list's item does
// not count. A flag file may have any line ends, a byte order mark, quotes around a value, and
// spaces around or in place of "=". A program that is asked for help exits with 0.
//
// Returns the arguments that are not flags, after the program's name.
std::vector<std::string> ParseFlags(int argc, char** argv);

}  // namespace gpukeeper

#endif  // GPUKEEPER_COMMON_PROGRAM_FLAGS_H_
