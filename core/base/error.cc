#include "core/base/error.h"

#include <cerrno>
#include <system_error>

namespace gpukeeper {

std::unexpected<Error> FailWithErrno(std::string_view attempt) {
  const int code = errno;
  return Fail(Reason::kInternal, "Could not {}: {}.", attempt,
              std::generic_category().message(code));
}

std::string Printable(std::string_view text, size_t most) {
  std::string shown;
  for (const char c : text.substr(0, most)) shown += c >= ' ' && c <= '~' ? c : '?';
  return shown;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kMaxShown = 200;
  return "'" + Printable(text, kMaxShown) + (text.size() > kMaxShown ? "...'" : "'");
}

std::string FormatCudaVersion(int version) {
  return std::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace gpukeeper
