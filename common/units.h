#ifndef GPUKEEPER_COMMON_UNITS_H_
#define GPUKEEPER_COMMON_UNITS_H_

#include <chrono>
#include <cstdint>
#include <expected>
#include <string>
#include <string_view>

#include "common/format.h"

namespace gpukeeper {

// Each error names the text, what is wrong with it, and what would do.

// Reads "4096", "8GiB", "8Gi", "1.5 gib" or "8 GB". A bare G, M, K or T is ambiguous.
std::expected<uint64_t, std::string> ParseSize(std::string_view text);

// As ParseSize, for what a job needs on a GPU. Other tools read a bare number there as MiB, so one
// that is too small for a CUDA context is ambiguous.
std::expected<uint64_t, std::string> ParseJobSize(std::string_view text);

// Reads "90s", "5m", "1.5 h", "250ms" or "1h30m". A bare number is ambiguous.
std::expected<std::chrono::milliseconds, std::string> ParseDuration(std::string_view text);

// "512 B", "1.5 GiB".
std::string FormatBytes(uint64_t bytes);

// The two largest units: "250ms", "45s", "14m59s", "2h".
std::string FormatDuration(std::chrono::milliseconds duration);

}  // namespace gpukeeper

#endif  // GPUKEEPER_COMMON_UNITS_H_
