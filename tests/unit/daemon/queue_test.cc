#include <random>

#include "core/base/bytes.h"
#include "server/daemon/memory/queue_plan.h"
#include "tests/support/result_matchers.h"

namespace gpukeeper {
namespace {

UnixUser Student(const std::string& name, uid_t id) { return {{name, id}, {"students"}}; }

TEST(Quotas, AreReadAsPeopleTypeThem) {
  for (const char* text : {"user ann memory=2GiB priority=3",
                           "\xEF\xBB\xBFUser\tann  Priority = 3, MEMORY = 2 gib # hers\r\n",
                           "# all\ruser 7 memory 2Gi; priority 3\r",
                           "user * memory=2GiB\ngroup students priority=3\n\n"}) {
    const Result<Quotas> quotas = Quotas::Parse(text);
    ASSERT_TRUE(quotas) << text;
    const UnixUser ann = Student("ann", 7);
    EXPECT_TRUE(quotas->CheckMemory(ann, true, {}, 2 * kGiB)) << text;
    EXPECT_FALSE(quotas->CheckMemory(ann, true, {}, 2 * kGiB + 1)) << text;
    EXPECT_TRUE(quotas->CheckPriority(ann, true, 3)) << text;
    EXPECT_FALSE(quotas->CheckPriority(ann, true, 4)) << text;
  }
}

TEST(Quotas, ABadLineIsNamed) {
  for (const char* line :
       {"ann memory=1GiB", "user ann", "user ann 1GiB", "user ann,bob memory=1GiB",
        "user ann bob memory=1GiB", "user ann memory=8G", "user ann memory=24000",
        "user ann memory=", "user ann memory=1,5GiB", "user ann memory=1GiB priorty=1",
        "user ann memory=1GiB memory=2GiB", "user ann priority=high", "user ann priority=1001",
        "user a* memory=1GiB", "group * memory=1GiB", "user * priority=1"}) {
    EXPECT_TRUE(FailsWith(Quotas::Parse(std::format("user * memory=none\n{}", line)),
                          Reason::kInvalidArgument, "Line 2: "))
        << line;
  }
  EXPECT_TRUE(FailsWith(Quotas::Parse("# nothing\n"), Reason::kInvalidArgument, "no quota"));
}

QueuedRequest Waiting(const UnixUser& who, uint64_t bytes, int age) {
  return {{.ids = {std::to_string(age)}, .size_bytes = bytes, .owner = who.owner, .by_user = true},
          {"token"},
          WallTime(std::chrono::seconds(age))};
}

TEST(PlanQueue, AGroupsQuotaIsSharedAndItsLargeRequestIsNotPassed) {
  const UnixUser ann = Student("ann", 1);
  const UnixUser bob = Student("bob", 2);
  const QueueFacts facts{{{"GPU-A", {80 * kGiB, 80 * kGiB}}},
                         {{"1", {ann, 0}}, {"2", {bob, 6 * kGiB}}}};
  const QueuedRequest large = Waiting(ann, 8 * kGiB, 1);
  const QueuedRequest small = Waiting(bob, kGiB, 2);
  const auto verdicts = [&](const char* text) {
    const auto turns = PlanQueue({&small, &large}, facts, Quotas::Parse(text).value());
    return std::pair(turns.at(0).verdict, turns.at(1).verdict);
  };
  using enum QueueTurn::Verdict;
  EXPECT_EQ(verdicts("group students memory=10GiB"), std::pair(kOverQuota, kOverQuota));
  EXPECT_EQ(verdicts("group students memory=14GiB"), std::pair(kTry, kOverQuota));
  EXPECT_EQ(verdicts("group students memory=10GiB\nuser ann memory=4GiB"),
            std::pair(kOverQuota, kTry));
}

// Returns how many earlier requests could use a GPU that `later` may take.
int ExpectNoDelay(const std::vector<QueueTurn>& turns, size_t later, const QueueFacts& facts) {
  auto ahead = BytesAhead(turns, turns[later].queued, facts);
  const LeaseRequest& request = turns[later].queued->request;
  int passes = 0;
  for (const auto& [gpu, room] : facts.gpus) {
    if (!request.accepts(gpu) || ahead[gpu] + request.size_bytes > room.available_bytes) continue;
    EXPECT_EQ(turns[later].verdict, QueueTurn::Verdict::kTry);
    for (size_t earlier = 0; earlier < later; ++earlier) {
      const LeaseRequest& other = turns[earlier].queued->request;
      if (!other.accepts(gpu)) continue;
      ++passes;
      EXPECT_LE(other.size_bytes, room.available_bytes - request.size_bytes);
    }
  }
  return passes;
}

// Whatever a later request may take, each earlier one still fits wherever it did.
TEST(PlanQueue, NoRequestMayTakeWhatAnEarlierOneCouldUse) {
  // NOLINTNEXTLINE(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed): it must repeat.
  std::mt19937 random(1);
  const UnixUser ann = Student("ann", 1);
  int passes = 0;
  for (int round = 0; round < 500; ++round) {
    QueueFacts facts{.owners = {{"1", {ann}}}};
    for (const char* gpu : {"GPU-A", "GPU-B", "GPU-C"}) facts.gpus[gpu] = {random() % 80, 80};
    std::vector<QueuedRequest> requests;
    std::vector<const QueuedRequest*> queue;
    requests.reserve(5);
    for (int age = 0; age < 5; ++age) {
      QueuedRequest& queued = requests.emplace_back(Waiting(ann, 1 + random() % 60, age));
      if (random() % 2 == 0) queued.request.devices = {std::format("GPU-{:c}", 'A' + random() % 3)};
      queue.insert(queue.begin(), &queued);
    }
    const std::vector<QueueTurn> turns = PlanQueue(queue, facts, Quotas());
    for (size_t later = 0; later < requests.size(); ++later) {
      ASSERT_EQ(turns[later].queued, &requests[later]);
      passes += ExpectNoDelay(turns, later, facts);
    }
  }
  EXPECT_GT(passes, 100);
}

}  // namespace
}  // namespace gpukeeper
