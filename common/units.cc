#include "common/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <format>
#include <map>
#include <optional>
#include <vector>

namespace gpukeeper {
namespace {

// long double holds every 64-bit whole number.
struct Quantity {
  long double number = 0;
  // In lower case.
  std::string unit;
};

// Splits "1h 30m" into its quantities. Empty if the text is anything else.
std::vector<Quantity> Scan(std::string_view text) {
  const auto take = [&](const auto& wanted) {
    const std::string_view taken(
        text.begin(), std::ranges::find_if_not(text, [&](unsigned char c) { return wanted(c); }));
    text.remove_prefix(taken.size());
    return taken;
  };
  const auto skip_spaces = [&] { take([](int c) { return std::isspace(c) != 0; }); };
  std::vector<Quantity> quantities;
  for (skip_spaces(); !text.empty(); skip_spaces()) {
    Quantity& quantity = quantities.emplace_back();
    const std::string_view digits = take([](int c) { return std::isdigit(c) != 0 || c == '.'; });
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), quantity.number);
    if (error != std::errc() || end != digits.end()) return {};
    skip_spaces();
    for (const char c : take([](int c) { return std::isalpha(c) != 0; })) {
      quantity.unit += static_cast<char>(std::tolower(c));
    }
  }
  return quantities;
}

std::optional<long double> BytesPer(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "bytes") return 1;
  const size_t prefix = std::string_view("kmgtpe").find(unit[0]);
  if (prefix == std::string_view::npos) return std::nullopt;
  unit.remove_prefix(1);
  if (unit == "ib" || unit == "i") return std::pow(1024.0L, prefix + 1);
  if (unit == "b") return std::pow(1000.0L, prefix + 1);
  return std::nullopt;
}

std::unexpected<std::string> Refuse(std::string_view text, std::string_view why) {
  return std::unexpected(std::format("'{}' {}", text, why));
}

constexpr std::string_view kCommaAdvice =
    "has a comma, which could mark decimals or thousands; use a point for decimals and nothing for "
    "thousands";

}  // namespace

std::expected<uint64_t, std::string> ParseSize(std::string_view text) {
  if (text.contains(',')) return Refuse(text, kCommaAdvice);
  const std::vector<Quantity> quantities = Scan(text);
  const std::string unit = quantities.size() == 1 ? quantities[0].unit : "?";
  const std::optional<long double> unit_bytes = BytesPer(unit);
  if (!unit_bytes && unit.size() == 1 && BytesPer(unit + "b")) {
    const char prefix = static_cast<char>(std::toupper(unit[0]));
    return Refuse(
        text,
        std::format("is ambiguous; write {0}iB for powers of 1024, or {0}B for powers of 1000",
                    prefix));
  }
  if (!unit_bytes) return Refuse(text, "is not a size such as 4096, 512MiB, 1.5GiB or 8GB");
  const long double bytes = quantities[0].number * *unit_bytes;
  if (*unit_bytes == 1 && bytes != std::floor(bytes))
    return Refuse(text, "is not a whole number of bytes; add a unit such as GiB");
  if (bytes > UINT64_MAX) return Refuse(text, "is too large");
  return static_cast<uint64_t>(std::round(bytes));
}

std::expected<uint64_t, std::string> ParseJobSize(std::string_view text) {
  constexpr uint64_t kSmallestContext = 64 << 20;
  constexpr uint64_t kLikelyGib = 512;
  const std::expected<uint64_t, std::string> bytes = ParseSize(text);
  if (!bytes || *bytes == 0 || *bytes >= kSmallestContext || !Scan(text)[0].unit.empty())
    return bytes;
  return Refuse(
      text,
      std::format("has no unit, and as bytes is too small for a CUDA context; did you mean {}{}?",
                  *bytes, *bytes < kLikelyGib ? "GiB" : "MiB"));
}

std::expected<std::chrono::milliseconds, std::string> ParseDuration(std::string_view text) {
  static const std::map<std::string, int> kMilliseconds = {
      {"ms", 1},           {"s", 1000},         {"sec", 1000},       {"second", 1000},
      {"seconds", 1000},   {"m", 60'000},       {"min", 60'000},     {"minute", 60'000},
      {"minutes", 60'000}, {"h", 3'600'000},    {"hour", 3'600'000}, {"hours", 3'600'000},
      {"d", 86'400'000},   {"day", 86'400'000}, {"days", 86'400'000}};
  constexpr std::string_view kMalformed = "is not a duration such as 250ms, 90s, 5m, 1h30m or 7d";
  if (text.contains(',')) return Refuse(text, kCommaAdvice);
  const std::vector<Quantity> quantities = Scan(text);
  if (quantities.empty()) return Refuse(text, kMalformed);
  long double total = 0;
  for (const auto& [number, unit] : quantities) {
    if (unit.empty()) return Refuse(text, "lacks a unit; add s, m, h or d");
    if (!kMilliseconds.contains(unit)) return Refuse(text, kMalformed);
    total += number * kMilliseconds.at(unit);
  }
  // Leaves room to add it to a time in nanoseconds.
  if (total > 10.0L * 365 * kMilliseconds.at("d")) return Refuse(text, "is too long");
  return std::chrono::milliseconds(std::llround(total));
}

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return std::format("{:.4g} {}", value, kUnits.at(unit));
}

std::string FormatDuration(std::chrono::milliseconds duration) {
  if (duration < std::chrono::seconds(1)) return std::format("{}", duration);
  const int64_t seconds = std::chrono::round<std::chrono::seconds>(duration).count();
  const auto two_units = [](int64_t count, char large, char small) {
    return std::format("{}{}", count / 60, large) +
           (count % 60 > 0 ? std::format("{}{}", count % 60, small) : "");
  };
  if (seconds < 60) return std::format("{}s", seconds);
  return seconds < 3600 ? two_units(seconds, 'm', 's') : two_units(seconds / 60, 'h', 'm');
}

}  // namespace gpukeeper
