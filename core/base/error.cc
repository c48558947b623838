#include "core/base/error.h"

#include <array>
#include <cerrno>
#include <system_error>

namespace gpukeeper {

std::unexpected<Error> FailWithErrno(std::string_view attempt) {
  const int code = errno;
  return Fail(Reason::kInternal, "Could not {}: {}.", attempt,
              std::generic_category().message(code));
}

std::string Quoted(std::string_view text) {
  constexpr size_t kMaxShown = 200;
  std::string quoted = "'";
  for (const char c : text.substr(0, kMaxShown)) quoted += c >= ' ' && c <= '~' ? c : '?';
  return quoted + (text.size() > kMaxShown ? "...'" : "'");
}

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return std::format("{:.4g} {}", value, kUnits.at(unit));
}

std::string FormatCudaVersion(int version) {
  return std::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace gpukeeper
