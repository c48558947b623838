#include "tests/sim/cli/size.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

namespace gpukeeper::sim {
namespace {

std::optional<double> UnitBytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t prefix = std::string_view("kmgt").find(unit[0]);
  if (prefix == std::string_view::npos) return std::nullopt;
  unit.remove_prefix(1);
  if (unit == "ib" || unit == "i") return std::pow(1024, prefix + 1);
  if (unit == "b") return std::pow(1000, prefix + 1);
  return std::nullopt;
}

}  // namespace

std::optional<uint64_t> ParseSize(std::string_view text) {
  double number = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  std::string unit;
  for (const unsigned char c : std::string_view(end, text.end())) {
    if (c != ' ') unit += static_cast<char>(std::tolower(c));
  }
  const std::optional<double> unit_bytes = UnitBytes(unit);
  if (error != std::errc() || !unit_bytes) return std::nullopt;
  // Up to here, a double holds every whole number.
  constexpr double kLargest = uint64_t{1} << 53;
  const double bytes = number * *unit_bytes;
  return bytes >= 0 && bytes <= kLargest ? std::optional<uint64_t>(std::llround(bytes))
                                         : std::nullopt;
}

}  // namespace gpukeeper::sim
