#include "core/executor/suspension_mark.h"

#include <format>
#include <vector>

#include "core/base/text_file.h"

namespace gpukeeper {
namespace {

constexpr std::string_view kLabel = "gpukeeper-suspended";

}  // namespace

std::string SuspensionMark::FileName() const { return std::format("{}:{}:{}", kLabel, gpu, bytes); }

std::optional<SuspensionMark> SuspensionMark::FindIn(std::string_view maps) {
  const size_t start = maps.find(std::format(" /memfd:{}:", kLabel));
  if (start == std::string_view::npos) return std::nullopt;
  const std::string_view line = maps.substr(start, maps.find('\n', start) - start);
  const std::vector<std::string_view> words = SplitText(line, ": ");
  const std::optional<uint64_t> bytes = words.size() > 3 ? ParseNumber(words[3]) : std::nullopt;
  if (!bytes) return std::nullopt;
  return SuspensionMark{std::string(words[2]), *bytes};
}

}  // namespace gpukeeper
