#include "common/text.h"

#include <gtest/gtest.h>

#include "common/command_line.h"

namespace gpukeeper {
namespace {

TEST(SummarizeCommand, KeepsTheScriptAndNoOtherArgument) {
  const auto summary = [](const std::vector<std::string>& words) {
    return SummarizeCommand(words);
  };
  EXPECT_EQ(summary({"/usr/bin/python3", "-u", "a/train.py", "--key", "x"}), "python3 train.py");
  EXPECT_EQ(summary({"python", "-m", "vllm.server", "--key=a.py"}), "python vllm.server");
  EXPECT_EQ(summary({"./server", "-m", "secret"}), "server");
  EXPECT_EQ(summary({"bash", "-c", "KEY=x run.sh"}), "bash");
  EXPECT_EQ(summary({"worker: --key x"}), "worker:");
}

TEST(WithoutControls, KeepsTextInAnyLanguage) {
  for (const char* text : {"", "train.py", "Lüfter — 風扇 \xc2\xa0", "\xc2"})
    EXPECT_EQ(WithoutControls(text), text);
}

TEST(WithoutControls, ReplacesWhatATerminalWouldObey) {
  EXPECT_EQ(WithoutControls("a\x1b[2J\n\x7f"), "a?[2J??");
  // NOLINTNEXTLINE(misc-misleading-bidirectional)
  EXPECT_EQ(WithoutControls("\xc2\x9b-\xe2\x80\xae-\xe2\x81\xa6"), "?-?-?");
}

}  // namespace

}  // namespace gpukeeper
