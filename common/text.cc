#include "common/text.h"

#include <cstdlib>

namespace gpukeeper {
namespace {

// The bytes of the control character at the start of `text`, or 0.
size_t ControlLength(std::string_view text) {
  const auto between = [&](std::string_view first, std::string_view last) {
    const std::string_view start = text.substr(0, first.size());
    return start >= first && start <= last;
  };
  if (static_cast<unsigned char>(text[0]) < ' ' || text[0] == '\x7f') return 1;
  if (static_cast<unsigned char>(text[0]) < 0x80) return 0;
  if (between("\xc2\x80", "\xc2\x9f")) return 2;
  // U+2028 to U+202E, and U+2066 to U+2069.
  // NOLINTNEXTLINE(misc-misleading-bidirectional)
  return between("\xe2\x80\xa8", "\xe2\x80\xae") || between("\xe2\x81\xa6", "\xe2\x81\xa9") ? 3 : 0;
}

}  // namespace

std::string WithoutControls(std::string_view text) {
  std::string shown;
  shown.reserve(text.size());
  while (!text.empty()) {
    const size_t control = ControlLength(text);
    shown += control > 0 ? '?' : text[0];
    text.remove_prefix(control > 0 ? control : 1);
  }
  return shown;
}

std::string_view Trimmed(std::string_view text) {
  constexpr std::string_view kWhiteSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kWhiteSpace);
  if (first == std::string_view::npos) return "";
  return text.substr(first, text.find_last_not_of(kWhiteSpace) + 1 - first);
}

std::string ReadVariable(const char* name) {
  const char* value = secure_getenv(name);
  return std::string(Trimmed(value != nullptr ? value : ""));
}

}  // namespace gpukeeper
