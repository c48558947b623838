#include <random>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "gtest/gtest.h"
#include "tests/fuzz/targets.h"

namespace gpukeeper::fuzz {
namespace {

constexpr int kInputsPerTarget = 10'000;

// A seed with up to three bytes or pieces changed, added or removed.
std::string Mutate(const std::vector<std::string>& seeds, std::mt19937& random) {
  const auto below = [&](size_t end) { return end == 0 ? 0 : random() % end; };
  std::string text = seeds[below(seeds.size())];
  for (size_t edits = 1 + below(3); edits > 0; --edits) {
    const size_t place = below(text.size() + 1);
    const std::string& other = seeds[below(seeds.size())];
    const std::string piece = below(2) == 0 ? std::string(1, static_cast<char>(random()))
                                            : other.substr(below(other.size()), 1 + below(8));
    const size_t kind = below(3);
    text.replace(place, kind == 0 ? 0 : piece.size(), kind == 1 ? "" : piece);
  }
  return text;
}

class ParserTest : public testing::TestWithParam<size_t> {};

TEST_P(ParserTest, KeepsItsPropertiesOnMutatedInputs) {
  const Target target = AllTargets().at(GetParam());
  for (const std::string& seed : target.seeds)
    EXPECT_TRUE(target.check(seed)) << absl::CEscape(seed);
  std::mt19937 random(GetParam());
  int accepted = 0;
  for (int i = 0; i < kInputsPerTarget; ++i) {
    const std::string input = Mutate(target.seeds, random);
    ASSERT_NO_THROW(accepted += target.check(input) ? 1 : 0) << absl::CEscape(input);
  }
  // Or the inputs would say little of one side.
  EXPECT_GT(accepted, kInputsPerTarget / 100);
  EXPECT_LT(accepted, kInputsPerTarget - kInputsPerTarget / 100);
}

INSTANTIATE_TEST_SUITE_P(All, ParserTest, testing::Range(size_t{0}, AllTargets().size()),
                         [](const auto& info) {
                           return std::string(AllTargets().at(info.param).name);
                         });

}  // namespace

}  // namespace gpukeeper::fuzz
