#ifndef GPUKEEPER_TESTS_SIM_CLI_SIZE_H_
#define GPUKEEPER_TESTS_SIM_CLI_SIZE_H_

#include <cstdint>
#include <optional>
#include <string_view>

namespace gpukeeper::sim {

// Reads "4096", "8GiB", "8Gi", "1.5 gib" or "8GB". A bare G, M, K or T is refused as ambiguous.
std::optional<uint64_t> ParseSize(std::string_view text);

}  // namespace gpukeeper::sim

#endif  // GPUKEEPER_TESTS_SIM_CLI_SIZE_H_
