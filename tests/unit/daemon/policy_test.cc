#include <fstream>

#include "server/daemon/admission/host_memory.h"
#include "server/daemon/admission/ledger.h"
#include "server/daemon/contexts/idle_timer.h"
#include "tests/support/result_matchers.h"

namespace gpukeeper {
namespace {

using enum Ledger::Use;
constexpr nvml::Memory kFree{.total_bytes = 80 * kGiB,
                             .free_bytes = 10 * kGiB + Ledger::kManagedHeadroom};

TEST(Ledger, ManagedBuffersTogetherStayWithinFreeMemory) {
  Ledger ledger;
  Booking first = Must(ledger.Book(kManagedBuffer, 6 * kGiB, kFree, ledger.mark()));
  EXPECT_TRUE(FailsWith(ledger.Book(kManagedBuffer, 4 * kGiB + 1, kFree, ledger.mark()),
                        Reason::kOutOfMemory));
  EXPECT_TRUE(FailsWith(ledger.Book(kAllocation, 4 * kGiB + 1, kFree, ledger.mark()),
                        Reason::kOutOfMemory));
  EXPECT_TRUE(FailsWith(ledger.Book(kManagedBuffer, UINT64_MAX, kFree, ledger.mark()),
                        Reason::kOutOfMemory));
  EXPECT_TRUE(ledger.Book(kManagedBuffer, 4 * kGiB, kFree, ledger.mark()));
  EXPECT_TRUE(ledger.Book(kOwnRange, 6 * kGiB, kFree, ledger.mark()));
  first = {};
  EXPECT_EQ(ledger.KeptForManaged(), 0);
}

TEST(Ledger, AnAllocationCountsUntilAReadingHasSeenIt) {
  Ledger ledger;
  Booking allocation = ledger.BookUnchecked(6 * kGiB);
  const Ledger::Mark stale = ledger.mark();
  EXPECT_FALSE(ledger.Book(kManagedBuffer, 6 * kGiB, kFree, stale));
  allocation = {};
  EXPECT_FALSE(ledger.Book(kManagedBuffer, 6 * kGiB, kFree, stale));
  EXPECT_TRUE(ledger.Book(kManagedBuffer, 6 * kGiB, kFree, ledger.mark()));
}

TEST(Ledger, AnAllocationLargerThanTheGpuBooksNothing) {
  Ledger ledger;
  const Booking hopeless = Must(ledger.Book(kAllocation, UINT64_MAX, kFree, ledger.mark()));
  EXPECT_TRUE(ledger.Book(kManagedBuffer, 10 * kGiB, kFree, ledger.mark()));
}

TEST(Ledger, RoomMustBeFreeBeforehand) {
  Ledger ledger;
  const Booking room = Must(ledger.Book(kRoom, 6 * kGiB, kFree, ledger.mark()));
  EXPECT_TRUE(FailsWith(ledger.Book(kRoom, 6 * kGiB, kFree, ledger.mark()), Reason::kOutOfMemory));
  EXPECT_TRUE(ledger.Book(kAllocation, 6 * kGiB, kFree, ledger.mark()));
}

TEST(Ledger, ARangeOnItsWayHereKeepsItsRoom) {
  Ledger ledger;
  Booking range = Must(ledger.Book(kForeignRange, 6 * kGiB, kFree, ledger.mark()));
  EXPECT_TRUE(FailsWith(ledger.Book(kAllocation, 6 * kGiB, kFree, ledger.mark()),
                        Reason::kOutOfMemory, "6 GiB for calls under way"));
  range = {};
  EXPECT_TRUE(ledger.Book(kAllocation, 20 * kGiB, kFree, ledger.mark()));
}

TEST(HostMemory, HalfOfWhatIsAvailableMayBeUsed) {
  const std::string path = testing::TempDir() + "meminfo";
  std::ofstream(path) << "MemTotal: 9999 kB\nMemAvailable:   2048 kB\n";
  EXPECT_TRUE(CheckHostHasRoom(kMiB, path));
  EXPECT_TRUE(FailsWith(CheckHostHasRoom(kMiB + 1, path), Reason::kOutOfMemory, "2 MiB"));
  EXPECT_TRUE(FailsWith(CheckHostHasRoom(1, path + ".absent"), Reason::kInternal));
}

IdleTimer::Time At(int seconds) { return IdleTimer::Time(std::chrono::seconds(seconds)); }

TEST(IdleTimer, RunsFromTheEndOfTheLastUse) {
  IdleTimer timer(std::chrono::seconds(10), At(0));
  timer.BeginUse(At(5), At(60));
  EXPECT_FALSE(timer.Expired(At(30)));
  timer.EndUse(At(30));
  EXPECT_FALSE(timer.Expired(At(39)));
  EXPECT_TRUE(timer.Expired(At(40)));
}

TEST(IdleTimer, AStuckCallHoldsItOffOnlyUntilItsDeadline) {
  IdleTimer timer(std::chrono::seconds(10), At(0));
  timer.BeginUse(At(0), IdleTimer::Time::max());
  timer.EndUse(At(1));
  timer.BeginUse(At(5), At(60));
  EXPECT_FALSE(timer.Expired(At(59)));
  EXPECT_TRUE(timer.Expired(At(60)));
}

}  // namespace

}  // namespace gpukeeper
