#include "integrations/kubernetes/api/quantity.h"

#include <cmath>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/format.h"
#include "common/text.h"
#include "common/units.h"

namespace gpukeeper::kubernetes {
namespace {

// The same size in the CLI's notation, in which 8G is ambiguous and there are no exponents.
std::string InCliNotation(std::string_view text) {
  text = absl::StripPrefix(Trimmed(text), "+");
  if (!text.empty() && std::string_view("kMGTPE").contains(text.back()))
    return std::string(text) + "B";
  double number = 0;
  if (text.find_first_of("eE") != std::string_view::npos && absl::SimpleAtod(text, &number))
    return std::format("{:.0f}", std::ceil(number));
  return std::string(text);
}

}  // namespace

std::expected<uint64_t, std::string> ParseQuantity(std::string_view text) {
  text = Trimmed(text);
  if (text.size() > 1 && text.ends_with('m') && absl::ascii_isdigit(text[text.size() - 2]))
    return std::unexpected(std::format("'{}' is in thousandths of a byte; did you mean {}Mi?", text,
                                       absl::StripSuffix(text, "m")));
  return ParseSize(InCliNotation(text));
}

std::expected<uint64_t, std::string> ParseJobQuantity(std::string_view text) {
  return ParseQuantity(text).and_then(
      [&](uint64_t /*bytes*/) { return ParseJobSize(InCliNotation(text)); });
}

std::expected<uint64_t, std::string> ParseLimit(std::string_view text) {
  if (absl::EqualsIgnoreCase(Trimmed(text), "none")) return UINT64_MAX;
  return ParseJobQuantity(text);
}

}  // namespace gpukeeper::kubernetes
