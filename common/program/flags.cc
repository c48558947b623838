#include "common/program/flags.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <ranges>
#include <span>

#include "absl/flags/commandlineflag.h"
#include "absl/flags/parse.h"
#include "absl/flags/reflection.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/program/edited_text.h"
#include "common/text.h"
#include "common/version.h"
#include "core/base/text_file.h"

namespace gpukeeper {
namespace {

using Words = std::vector<std::string>;

// Returns "--name" or "--name=value".
Result<std::string> ParseFlagLine(std::string_view line) {
  if (!line.starts_with('-'))
    return Fail(Reason::kInvalidArgument, "{} is not a flag.", Quoted(line));
  const size_t name_end = line.find_first_of("= \t");
  if (name_end == std::string_view::npos) return std::string(line);
  std::string_view value = Trimmed(line.substr(name_end));
  value = Trimmed(absl::StripPrefix(value, "="));
  if (value.size() >= 2 && (value.front() == '"' || value.front() == '\'') &&
      value.back() == value.front()) {
    value = value.substr(1, value.size() - 2);
  } else if (line.contains(" #") || line.contains("\t#") || line.contains(" -") ||
             line.contains("\t-")) {
    return Fail(Reason::kInvalidArgument,
                "Give each flag and each comment a line of its own, or put the value in quotes.");
  }
  return std::format("{}={}", line.substr(0, name_end), value);
}

Result<Words> ReadFlagFile(std::string_view path) {
  GK_ASSIGN(const std::string text, ReadTextFile(std::string(path)));
  const Result<Words> lines = SplitEditedText(text);
  if (!lines) return Fail(Reason::kInvalidArgument, "{}: {}", path, lines.error().message);
  Words flags;
  int number = 0;
  for (std::string_view line : *lines) {
    ++number;
    line = Trimmed(line);
    if (line.empty() || line.starts_with('#')) continue;
    const Result<std::string> flag = ParseFlagLine(line);
    if (!flag)
      return Fail(Reason::kInvalidArgument, "{}, line {}: {}", path, number, flag.error().message);
    flags.push_back(*flag);
  }
  return flags;
}

// Trims each word, and puts the flags of each --flagfile in its place.
Result<Words> Expand(std::deque<std::string> pending) {
  constexpr int kMaxFlagFiles = 64;
  int files_read = 0;
  Words words;
  for (; !pending.empty(); pending.pop_front()) {
    const std::string word(Trimmed(pending.front()));
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(word, absl::MaxSplits('=', 1));
    const bool has_value = word.starts_with('-') && word.contains('=');
    if (parts.first != "--flagfile" && parts.first != "-flagfile") {
      words.push_back(has_value ? std::format("{}={}", parts.first, Trimmed(parts.second)) : word);
      continue;
    }
    if (!has_value && pending.size() == 1)
      return Fail(Reason::kInvalidArgument, "--flagfile needs a file.");
    if (!has_value) pending.pop_front();
    const std::string paths(has_value ? parts.second : pending.front());
    Words flags;
    for (const std::string_view path : SplitText(paths, ",")) {
      if (++files_read > kMaxFlagFiles)
        return Fail(Reason::kInvalidArgument, "Over {} flag files are named. Does {} name itself?",
                    kMaxFlagFiles, path);
      GK_ASSIGN(const Words more, ReadFlagFile(Trimmed(path)));
      flags.append_range(more);
    }
    pending.insert(pending.begin() + 1, flags.begin(), flags.end());
  }
  return words;
}

// For lists, and for values that --fromenv has read.
void TrimValues() {
  for (absl::CommandLineFlag* flag : absl::GetAllFlags() | std::views::values) {
    const std::string value = flag->CurrentValue();
    std::string trimmed = value;
    if (flag->IsOfType<std::string>()) trimmed = Trimmed(value);
    if (flag->IsOfType<Words>()) trimmed = absl::StrJoin(SplitText(value, kListSeparators), ",");
    if (std::string unused; trimmed != value) flag->ParseFrom(trimmed, &unused);
  }
}

}  // namespace

void DescribeProgram(const std::string& name, const std::string& summary,
                     const std::string& folder) {
  absl::SetProgramUsageMessage(summary);
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [folder](std::string_view file) { return file.starts_with(folder); };
  usage.version_string = [name] { return std::format("{} {}\n", name, kVersion); };
  absl::SetFlagsUsageConfig(usage);
}

std::vector<std::string> ParseFlags(int argc, char** argv) {
  const std::span given(argv, argc);
  Result<Words> words = Expand({given.begin() + 1, given.end()});
  if (!words) {
    std::cerr << "ERROR: " << words.error().message << '\n';
    std::_Exit(EXIT_FAILURE);
  }
  static const bool kAsksForHelp =
      words->size() == 1 &&
      std::ranges::contains(std::array<std::string_view, 3>{"--help", "-help", "--helpfull"},
                            words->front());
  // Abseil exits by itself, with 1.
  std::ignore = std::atexit([] {
    if (kAsksForHelp && std::fflush(nullptr) == 0) std::_Exit(EXIT_SUCCESS);
  });
  std::vector<char*> arguments = {given[0]};
  for (std::string& word : *words) arguments.push_back(word.data());
  const std::vector<char*> rest =
      absl::ParseCommandLine(static_cast<int>(arguments.size()), arguments.data());
  TrimValues();
  return {rest.begin() + 1, rest.end()};
}

}  // namespace gpukeeper
