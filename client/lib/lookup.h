#ifndef GPUKEEPER_CLIENT_LIB_LOOKUP_H_
#define GPUKEEPER_CLIENT_LIB_LOOKUP_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace gpukeeper::internal {

// The canonical addresses that a canonical one stands for, by DNS. It can block for long.
absl::StatusOr<std::vector<std::string>> LookUp(const std::string& address);

}  // namespace gpukeeper::internal

#endif  // GPUKEEPER_CLIENT_LIB_LOOKUP_H_
