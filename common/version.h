#ifndef GPUKEEPER_COMMON_VERSION_H_
#define GPUKEEPER_COMMON_VERSION_H_

#include <string_view>

namespace gpukeeper {

inline constexpr std::string_view kVersion = "0.1.0";

}  // namespace gpukeeper

#endif  // GPUKEEPER_COMMON_VERSION_H_
