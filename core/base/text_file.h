#ifndef GPUKEEPER_CORE_BASE_TEXT_FILE_H_
#define GPUKEEPER_CORE_BASE_TEXT_FILE_H_

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"

namespace gpukeeper {

// For the kernel's text files.

// Fails with kNotFound if the file, or the process that it describes, is gone.
Result<std::string> ReadTextFile(const std::string& path);

// The parts between any of the `separators`, less the empty ones.
std::vector<std::string_view> SplitText(std::string_view text, std::string_view separators);

// The words after `label`, on the first line that begins with it.
std::vector<std::string_view> WordsAfter(std::string_view text, std::string_view label);

// Empty unless all of `text` is a number that fits.
template <typename Number = uint64_t>
std::optional<Number> ParseNumber(std::string_view text, int base = 10) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_BASE_TEXT_FILE_H_
