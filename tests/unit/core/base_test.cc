#include <map>
#include <vector>

#include "core/base/owned.h"
#include "core/base/settings.h"
#include "core/base/task_thread.h"
#include "tests/support/result_matchers.h"

namespace gpukeeper {
namespace {

TEST(Messages, QuoteUntrustedTextSafely) {
  EXPECT_EQ(Quoted("a\n\x1b[2J\xff"), "'a??[2J?'");
  EXPECT_EQ(Quoted(std::string(999, 'x')), "'" + std::string(200, 'x') + "...'");
}

TEST(Cleanup, RunsOnceWhenReplacedOrDestroyed) {
  std::vector<int> ran;
  {
    Cleanup first([&] { ran.push_back(1); });
    Cleanup moved = std::move(first);
    EXPECT_TRUE(ran.empty());
    moved = Cleanup([&] { ran.push_back(2); });
    EXPECT_EQ(ran, std::vector{1});
  }
  EXPECT_EQ(ran, (std::vector{1, 2}));
}

// Refuses to set anything to 13.
struct Knobs {
  Result<uint64_t> Get(char key) const { return values.at(key); }
  Result<> Set(char key, uint64_t value) const {
    if (value == 13) return Fail(Reason::kInvalidArgument, "Not {}.", key);
    values[key] = value;
    return {};
  }
  mutable Settings<char> values;
};

TEST(ApplyAllOrNone, UndoesEarlierChanges) {
  const Knobs knobs{{{'a', 1}, {'b', 2}, {'c', 3}}};
  EXPECT_TRUE(FailsWith(ApplyAllOrNone(knobs, Settings<char>{{'a', 5}, {'b', 13}, {'c', 5}}),
                        Reason::kInvalidArgument));
  EXPECT_EQ(knobs.values, (Settings<char>{{'a', 1}, {'b', 2}, {'c', 3}}));
}

TEST(ApplyAllOrNone, SaysWhenItCannotUndo) {
  const Knobs knobs{{{'a', 13}, {'b', 2}}};
  EXPECT_TRUE(FailsWith(ApplyAllOrNone(knobs, Settings<char>{{'a', 5}, {'b', 13}}),
                        Reason::kInvalidArgument, "stays in force. Not a."));
}

TEST(TaskThread, RunsEveryTaskInOrderAndPassesOnExceptions) {
  std::vector<int> ran;
  std::future<void> thrown;
  {
    TaskThread thread;
    thrown = thread.Run([] { throw std::logic_error("thrown"); });
    for (int i = 0; i < 3; ++i) thread.Post([&ran, i] { ran.push_back(i); });
  }
  EXPECT_EQ(ran, (std::vector{0, 1, 2}));
  EXPECT_THROW(thrown.get(), std::logic_error);
}

}  // namespace

}  // namespace gpukeeper
