#include "core/base/text_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "core/base/owned.h"

namespace gpukeeper {

Result<std::string> ReadTextFile(const std::string& path) {
  const auto fail = [&] {
    const bool gone = errno == ENOENT || errno == ESRCH;
    std::unexpected<Error> failure = FailWithErrno("read " + path);
    if (gone) failure.error().reason = Reason::kNotFound;
    return failure;
  };
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return fail();
  const Cleanup close_file([file] { close(file); });
  std::string text;
  std::array<char, 4096> chunk{};
  while (true) {
    const ssize_t count = read(file, chunk.data(), chunk.size());
    if (count == 0) return text;
    if (count < 0 && errno != EINTR) return fail();
    if (count > 0) text.append(chunk.data(), count);
  }
}

std::vector<std::string_view> SplitText(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t start = 0;
       (start = text.find_first_not_of(separators, start)) != std::string_view::npos;) {
    parts.push_back(text.substr(start, text.find_first_of(separators, start) - start));
    start += parts.back().size();
  }
  return parts;
}

std::vector<std::string_view> WordsAfter(std::string_view text, std::string_view label) {
  for (const std::string_view line : SplitText(text, "\n")) {
    if (line.starts_with(label)) return SplitText(line.substr(label.size()), " \t");
  }
  return {};
}

}  // namespace gpukeeper
