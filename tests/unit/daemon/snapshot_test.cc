#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "server/daemon/memory/placement.h"
#include "server/daemon/memory/preemption_plan.h"

namespace gpukeeper {
namespace {

using Kind = RoomStep::Kind;
using Plan = std::vector<PlannedStep>;
using Positions = std::vector<size_t>;

ProcessKey Key(pid_t pid) { return {pid, 1}; }

LeaseRecord Lease(const std::string& id, uint64_t gib, pid_t holder = 0) {
  LeaseRecord lease{.id = id, .size_bytes = gib * kGiB};
  if (holder != 0) lease.holder.process = Key(holder);
  return lease;
}

// A GPU of 20 GiB, with tenants of these sizes whose pids count from 1.
MemorySnapshot SnapshotWith(const std::vector<uint64_t>& gibs,
                            std::vector<LeaseRecord> leases = {}) {
  MemorySnapshot snapshot{.memory = {.free_bytes = 20 * kGiB}, .leases = std::move(leases)};
  pid_t pid = 0;
  for (const uint64_t gib : gibs) {
    snapshot.gpu_processes.push_back({{Key(++pid)}, gib * kGiB});
    snapshot.memory.free_bytes -= gib * kGiB;
  }
  return snapshot;
}

PlannedStep Step(Kind kind, pid_t pid, uint64_t bytes, bool trims = false) {
  return {{kind, Key(pid), bytes}, trims};
}

TEST(MemorySnapshot, NoByteCountsAgainstTwoLeases) {
  const MemorySnapshot snapshot = SnapshotWith({5}, {Lease("a", 4, 1), Lease("b", 4, 1)});
  EXPECT_EQ(snapshot.Use(), (std::map<std::string, uint64_t>{{"a", 4 * kGiB}, {"b", kGiB}}));
  EXPECT_EQ(snapshot.Available(), 12 * kGiB);
}

TEST(MemorySnapshot, DescendantsAndPodsHold) {
  MemorySnapshot snapshot = SnapshotWith({1, 2, 4}, {Lease("a", 8, 99)});
  snapshot.leases[0].holder.pod_uid = "pod";
  snapshot.gpu_processes[0].ancestry.ancestors = {Key(98), Key(99)};
  snapshot.gpu_processes[1].ancestry.pod_uid = "pod";
  snapshot.gpu_processes[2].ancestry.ancestors = {ProcessKey{99, 2}};
  EXPECT_EQ(snapshot.Use().at("a"), 3 * kGiB);
}

TEST(MemorySnapshot, ASuspendedHoldersReservationLapsesAndMustFitAgain) {
  MemorySnapshot snapshot = SnapshotWith({2}, {Lease("a", 12, 1)});
  snapshot.Suspend(Key(1));
  EXPECT_EQ(snapshot.Available(), 20 * kGiB);
  snapshot.leases.push_back(Lease("b", 10));
  EXPECT_EQ(snapshot.ToResume(Key(1)), (Shortage{10 * kGiB, 2 * kGiB}));
}

TEST(PreemptionPlan, TakesTheSmallestCacheThatSuffices) {
  const PreemptionSources sources{{{Key(1), 8 * kGiB}, {Key(2), 3 * kGiB}, {Key(3), kGiB}}};
  EXPECT_EQ(PlanPreemption(SnapshotWith({9, 5, 2}), {.lease = Lease("new", 6)}, sources),
            Plan{Step(Kind::kReclaim, 2, 3 * kGiB)});
  EXPECT_EQ(PlanPreemption(SnapshotWith({9, 5, 2}), {.lease = Lease("new", 13)}, sources),
            (Plan{Step(Kind::kReclaim, 1, 8 * kGiB), Step(Kind::kReclaim, 3, kGiB)}));
  EXPECT_EQ(PlanPreemption(SnapshotWith({9, 5, 2}), {.lease = Lease("new", 17)}, sources),
            std::nullopt);
}

TEST(PreemptionPlan, LeavesACacheThatCannotBeSplitAtItsLease) {
  const MemorySnapshot snapshot = SnapshotWith({16}, {Lease("own", 12, 1)});
  EXPECT_EQ(PlanPreemption(snapshot, {.lease = Lease("new", 6)}, {{{Key(1), 8 * kGiB}}}),
            std::nullopt);
  EXPECT_EQ(PlanPreemption(snapshot, {.lease = Lease("new", 6)}, {{{Key(1), 8 * kGiB, 8 * kGiB}}}),
            Plan{Step(Kind::kReclaim, 1, 2 * kGiB, true)});
}

TEST(PreemptionPlan, SuspendsEarlierOnesFirstAndNoneNeedlessly) {
  const MemorySnapshot snapshot = SnapshotWith({2, 3, 10});
  const PreemptionSources sources{.victims = {{Key(1)}, {Key(2)}, {Key(3)}}};
  EXPECT_EQ(PlanPreemption(snapshot, {.lease = Lease("new", 7)}, sources),
            Plan{Step(Kind::kSuspend, 1, 2 * kGiB)});
  EXPECT_EQ(PlanPreemption(snapshot, {.lease = Lease("new", 12)}, sources),
            Plan{Step(Kind::kSuspend, 3, 10 * kGiB)});
}

TEST(PreemptionPlan, LeavesCachesThatASuspensionMakesNeedless) {
  const PreemptionSources sources{{{Key(1), kGiB}}, {{Key(2)}}};
  EXPECT_EQ(PlanPreemption(SnapshotWith({5, 10}), {.lease = Lease("new", 12)}, sources),
            Plan{Step(Kind::kSuspend, 2, 10 * kGiB)});
}

TEST(PreemptionPlan, SparesTheHolder) {
  EXPECT_EQ(PlanPreemption(SnapshotWith({8, 8}), {.lease = Lease("new", 16, 1)},
                           {{{Key(1), 4 * kGiB}}, {{Key(1)}}}),
            std::nullopt);
}

TEST(PreemptionPlan, SuspendsAJobOfAFullGpu) {
  EXPECT_EQ(
      PlanPreemption(SnapshotWith({10, 10}), {.lease = Lease("new", 5)}, {.victims = {{Key(2)}}}),
      (Plan{Step(Kind::kSuspend, 2, 10 * kGiB)}));
}

TEST(Placement, PrefersNoHarmThenLinksThenTheTightestFit) {
  std::vector<Placement> options = {{.gpu = "a", .spare_bytes = 1},
                                    {.gpu = "b", .spare_bytes = 2},
                                    {.gpu = "c", .spare_bytes = 3, .nvlinks = {{"d", 4}}},
                                    {.gpu = "d", .spare_bytes = 4, .nvlinks = {{"c", 4}}}};
  EXPECT_EQ(ChoosePlacements(options, 1), Positions{0});
  EXPECT_EQ(ChoosePlacements(options, 2), (Positions{2, 3}));
  EXPECT_EQ(ChoosePlacements(options, 3), (Positions{0, 2, 3}));
  options[3].taken_bytes = 1;
  EXPECT_EQ(ChoosePlacements(options, 2), (Positions{0, 1}));
  options[0].suspensions = 1;
  EXPECT_EQ(ChoosePlacements(options, 3), (Positions{1, 2, 3}));
}

}  // namespace

}  // namespace gpukeeper
