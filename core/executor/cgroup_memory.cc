#include "core/executor/cgroup_memory.h"

#include <algorithm>

#include "core/base/bytes.h"
#include "core/base/text_file.h"

namespace gpukeeper {
namespace {

struct Layout {
  std::string_view mount;
  std::string_view limit;
  std::string_view usage;
  // Page cache, which the kernel drops before it kills.
  std::string_view droppable;
};
constexpr Layout kVersion1{"/sys/fs/cgroup/memory", "memory.limit_in_bytes",
                           "memory.usage_in_bytes", "total_inactive_file "};
constexpr Layout kVersion2{"/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file "};

std::optional<uint64_t> RoomIn(const std::string& folder, const Layout& layout) {
  const auto read = [&](std::string_view file, std::string_view label) {
    const std::string text = ReadTextFile(std::format("{}/{}", folder, file)).value_or("");
    const std::vector<std::string_view> words = WordsAfter(text, label);
    return words.empty() ? std::nullopt : ParseNumber(words[0]);
  };
  return read(layout.limit, "").transform([&](uint64_t limit) {
    return SaturatingSubtract(
        limit, SaturatingSubtract(read(layout.usage, "").value_or(0),
                                  read("memory.stat", layout.droppable).value_or(0)));
  });
}

}  // namespace

std::optional<uint64_t> CgroupMemoryRoom(const std::string& root) {
  std::optional<uint64_t> least;
  const std::string lines = ReadTextFile(root + "/proc/self/cgroup").value_or("");
  for (const std::string_view line : SplitText(lines, "\n")) {
    const size_t slash = line.find('/');
    const bool unified = line.starts_with("0::");
    if (slash == std::string_view::npos || !(unified || line.substr(0, slash).contains("memory")))
      continue;
    const Layout& layout = unified ? kVersion2 : kVersion1;
    // A container may have just its own cgroup mounted, which the last round finds.
    for (std::string_view path = line.substr(slash);; path = path.substr(0, path.rfind('/'))) {
      if (const auto room = RoomIn(std::format("{}{}{}", root, layout.mount, path), layout))
        least = std::min(*room, least.value_or(UINT64_MAX));
      if (path.empty()) break;
    }
  }
  return least;
}

}  // namespace gpukeeper
