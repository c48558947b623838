#include <chrono>
#include <optional>

#include "core/executor/suspension_mark.h"
#include "server/daemon/store/record_types.h"
#include "server/daemon/store/state_file.h"
#include "tests/support/fake_root.h"
#include "tests/support/result_matchers.h"

namespace gpukeeper {
namespace {

using std::chrono::seconds;

Journal FullJournal() {
  const ProcessKey process{42, 7};
  const Error error{Reason::kOutOfMemory, "No room.", "CUDA_ERROR_OUT_OF_MEMORY", Shortage{1, 2}};
  Journal journal;
  journal.leases["a"] = {.id = "a",
                         .state = LeaseRecord::State::kFailed,
                         .gpu = "GPU-1",
                         .size_bytes = 5,
                         .ttl = seconds(60),
                         .holder = {process, "pod"},
                         .members = {process, {43, 8}},
                         .token = "secret",
                         .batch_id = "batch",
                         .request = "request",
                         .create_time = WallTime(seconds(9)),
                         .room_steps = {{RoomStep::Kind::kSuspend, process, 3}},
                         .error = error,
                         .must_fit_again = true};
  journal.suspensions[process] = {.process = process,
                                  .state = SuspensionRecord::State::kSuspended,
                                  .gpu = "GPU-1",
                                  .size_bytes = 3,
                                  .start_time = WallTime(seconds(9)),
                                  .due = SuspensionRecord::SteadyTime(seconds(11)),
                                  .lease_id = "a",
                                  .error = error};
  return journal;
}

class JournalTest : public testing::Test {
 protected:
  void SetUp() override {
    JournalChanges changes;
    changes.leases.insert_range(journal.leases);
    changes.suspensions.insert_range(journal.suspensions);
    Must(Must(StateFile::Open(root.path(), "boot")).Save(std::nullopt, changes));
  }

  FakeRoot root;
  Journal journal = FullJournal();
};

TEST_F(JournalTest, ComesBackWhole) {
  EXPECT_EQ(Must(StateFile::Open(root.path(), "boot")).contents().journal, journal);
}

TEST_F(JournalTest, NamesNoProcessOfAnEarlierBoot) {
  const Journal found = Must(StateFile::Open(root.path(), "next boot")).contents().journal;
  EXPECT_TRUE(found.suspensions.empty());
  EXPECT_TRUE(found.leases.at("a").members.empty());
  EXPECT_EQ(found.leases.at("a").holder, (Holder{.pod_uid = "pod"}));
}

// Both forms outlast an upgrade.
TEST(StoredForms, AFingerprintStaysTheSame) {
  const LeaseRequest request{
      {"b-0", "b-1"}, "b",     {"GPU-2", "GPU-1"}, 5, 5, seconds(1), {ProcessKey{4, 2}, "pod"},
      true,           {{7, 8}}};
  EXPECT_EQ(request.Fingerprint(), "b 2 GPU-1,GPU-2 5 1000000000 4-2 pod 1 7-8");
}

TEST(StoredForms, AMarkStaysTheSame) {
  const SuspensionMark mark{"GPU-1", 4096};
  EXPECT_EQ(mark.FileName(), "gpukeeper-suspended:GPU-1:4096");
  EXPECT_EQ(
      SuspensionMark::FindIn("1-2 ---p 0 00:01 9  /memfd:" + mark.FileName() + " (deleted)\n"),
      mark);
  EXPECT_EQ(SuspensionMark::FindIn("1-2 ---p 0 00:01 9  /memfd:gpukeeper-suspended:GPU-1\n"),
            std::nullopt);
}

}  // namespace

}  // namespace gpukeeper
