#include "common/program/edited_text.h"

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace gpukeeper {

Result<std::vector<std::string>> SplitEditedText(std::string_view text) {
  if (text.contains('\0')) return Fail(Reason::kInvalidArgument, "It must be saved as UTF-8.");
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
  return std::vector<std::string>(
      absl::StrSplit(absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}}), '\n'));
}

}  // namespace gpukeeper
