#ifndef GPUKEEPER_COMMON_FLAGS_PARSE_H_
#define GPUKEEPER_COMMON_FLAGS_PARSE_H_

#include <vector>

namespace gpukeeper {

// absl::ParseCommandLine, but a program that is asked for help exits with 0.
std::vector<char*> ParseFlags(int argc, char** argv);

}  // namespace gpukeeper

#endif  // GPUKEEPER_COMMON_FLAGS_PARSE_H_
