#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <optional>
#include <random>
#include <ranges>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "server/daemon/memory/lending_plan.h"

namespace gpukeeper {
namespace {

using std::chrono::seconds;

// One GPU of 20 GiB on a driven clock. It does what DecideWaits says, and checks each step.
class DrivenGpu {
 public:
  static constexpr uint64_t kCapacity = 20 * kGiB;
  static constexpr seconds kIdleAfter{2};
  static constexpr seconds kSlice{30};

  struct Job {
    uint64_t live = 0;
    uint64_t cached = 0;
    uint64_t leased = 0;
    int32_t priority = 0;
    bool gives = true;
    bool sleeps = true;
    uint64_t lent = 0;
    bool is_asleep = false;
    Clock::time_point last_call;
    Clock::time_point turn_end;
    std::optional<RoomWait> wait;
    // What its waiting allocation adds.
    uint64_t wanted = 0;
    int failures = 0;
    bool has_borrowed = false;
    // With the caches that it had when it was suspended while busy.
    uint64_t former = 0;
    // Whether it has worked since it last woke.
    bool has_worked = true;

    uint64_t footprint() const { return is_asleep ? 0 : std::max(live + cached, leased - lent); }
  };

  uint64_t Available() const {
    uint64_t taken = 0;
    for (const Job& job : jobs | std::views::values) taken += job.footprint();
    EXPECT_LE(taken, kCapacity) << "A lease is broken.";
    return kCapacity - taken;
  }

  Job& Add(pid_t pid, Job job) {
    job.last_call = now;
    job.turn_end = now + kSlice;
    return jobs[pid] = job;
  }

  // Any CUDA call.
  void Call(pid_t pid) {
    Job& job = jobs.at(pid);
    if (job.wait) return;
    job.last_call = now;
    job.has_worked |= !job.is_asleep;
    if (job.is_asleep) Queue(pid, {.kind = Demand::Kind::kWake, .is_owed = true}, true);
  }

  void Allocate(pid_t pid, uint64_t bytes, bool is_patient = false) {
    Call(pid);
    Job& job = jobs.at(pid);
    if (job.wait) return;
    const uint64_t total = job.live + job.cached + bytes;
    const bool is_leased = total <= job.leased;
    const uint64_t beyond = SaturatingSubtract(total, job.footprint());
    if (beyond == 0 || (!is_leased && beyond <= Available())) {
      job.live += bytes;
      return;
    }
    job.wanted = bytes;
    Queue(pid,
          {.kind = Demand::Kind::kAllocation,
           .bytes = is_leased ? 0 : beyond,
           .takes_back = is_leased,
           .is_owed = is_leased},
          is_patient || is_leased);
    job.wait->is_guaranteed = is_leased;
  }

  // Serves whoever can be, and lets a second pass.
  void Tick() {
    while (DecideOnce()) Available();
    now += seconds(1);
  }

  std::map<pid_t, Job> jobs;
  Clock::time_point now;
  std::map<std::string, int> seen;

 private:
  static ProcessKey KeyFor(pid_t pid) { return {pid, 1}; }

  void Queue(pid_t pid, Demand demand, bool is_patient) {
    Job& job = jobs.at(pid);
    demand.process = KeyFor(pid);
    demand.priority = job.priority;
    demand.can_sleep = job.sleeps;
    job.wait = {static_cast<uint64_t>(pid), demand, now, is_patient};
    job.wait->former_bytes = job.former;
  }

  bool DecideOnce() {
    MemorySnapshot snapshot{.memory = {.free_bytes = kCapacity}};
    LendingFacts facts;
    std::vector<RoomWait> waits;
    for (const auto& [pid, job] : jobs) {
      const uint64_t bytes = job.live + job.cached;
      snapshot.gpu_processes.push_back(
          {{KeyFor(pid)},
           bytes,
           job.is_asleep ? GpuProcess::Presence::kSuspended : GpuProcess::Presence::kRunning});
      if (job.leased > 0) {
        snapshot.leases.push_back({.id = std::to_string(pid),
                                   .size_bytes = job.leased,
                                   .members = {KeyFor(pid)},
                                   .priority = job.priority,
                                   .lent_bytes = job.lent});
        facts.enforced.insert(std::to_string(pid));
      }
      snapshot.memory.used_bytes += job.is_asleep ? 0 : bytes;
      if (job.wait) waits.push_back(*job.wait);
      if (job.wait || job.is_asleep) continue;
      const auto idle_since =
          now - job.last_call >= kIdleAfter ? std::optional(job.last_call) : std::nullopt;
      facts.jobs.push_back({KeyFor(pid), job.priority, idle_since, job.gives, job.sleeps,
                            job.cached, 0, job.turn_end, false, job.has_borrowed});
    }
    snapshot.memory.free_bytes -= snapshot.memory.used_bytes;
    return Apply(DecideWaits(snapshot, facts, waits, now));
  }

  bool Apply(const std::vector<WaitVerdict>& verdicts) {
    using enum WaitVerdict::Kind;
    const auto chosen = std::ranges::find(verdicts, kServe, &WaitVerdict::kind);
    for (const WaitVerdict& verdict : verdicts) {
      Job& job = jobs.at(verdict.wait.demand.process.pid);
      if (verdict.kind == kGrace)
        job.wait->grace_end = job.wait->grace_end.value_or(now + seconds(10));
      if (verdict.kind == kAwaitTurn && chosen != verdicts.end() && &verdict < &*chosen)
        ++job.wait->times_passed;
      if (verdict.kind < kRefuse) continue;
      EXPECT_FALSE(verdict.wait.is_guaranteed) << "An allocation within a lease has failed.";
      ++seen[verdict.kind == kRefuse ? "refusal" : "deadlock"];
      ++job.failures;
      job.wanted = 0;
      job.wait.reset();
    }
    if (chosen != verdicts.end()) Serve(*chosen);
    return chosen != verdicts.end();
  }

  void Serve(const WaitVerdict& verdict) {
    Job& job = jobs.at(verdict.wait.demand.process.pid);
    const bool fits =
        job.is_asleep ? std::max(job.live, job.leased) + verdict.wait.demand.bytes <= Available()
                      : (verdict.wait.demand.takes_back ? job.lent : verdict.wait.demand.bytes) <=
                            Available();
    EXPECT_EQ(fits, verdict.plan.empty()) << "Memory is taken only when it is needed.";
    for (const PlannedStep& planned : verdict.plan) Take(planned, job);
    job.has_borrowed |= !verdict.plan.empty();
    if (job.is_asleep || std::ranges::any_of(verdict.plan, [](const PlannedStep& each) {
          return each.step.kind == RoomStep::Kind::kSuspend;
        }))
      job.turn_end = now + kSlice;
    if (verdict.wait.demand.takes_back) job.lent = 0;
    job.has_worked = !job.is_asleep;
    job.live += std::exchange(job.wanted, 0);
    job.is_asleep = false;
    job.last_call = now;
    job.wait.reset();
  }

  void Take(const PlannedStep& planned, const Job& taker) {
    Job& giver = jobs.at(planned.step.process.pid);
    const bool is_idle = now - giver.last_call >= kIdleAfter;
    EXPECT_FALSE(giver.wait.has_value());
    if (planned.step.kind != RoomStep::Kind::kSuspend) {
      EXPECT_TRUE(giver.gives && is_idle);
      const bool lends = planned.step.kind == RoomStep::Kind::kLend;
      EXPECT_TRUE(!lends || giver.priority <= taker.priority);
      ++seen[lends ? "loan" : "reclaim"];
      giver.lent += lends ? planned.step.freed_bytes : 0;
      giver.cached -= lends ? 0 : planned.step.freed_bytes;
      return;
    }
    EXPECT_TRUE(giver.sleeps && giver.priority <= taker.priority);
    EXPECT_TRUE(is_idle || giver.priority < taker.priority ||
                (now >= giver.turn_end && giver.has_worked))
        << "A job was exchanged without progress.";
    ++seen[std::array{"asked", "sleep", "displacement", "turn"}.at(
        std::to_underlying(planned.cause))];
    giver.is_asleep = true;
    giver.former = is_idle ? 0 : giver.live + giver.cached;
    giver.cached = giver.lent = 0;
  }
};

// Lets these work, and the others be idle.
void WorkFor(DrivenGpu& gpu, int ticks, const std::vector<pid_t>& busy) {
  for (int tick = 0; tick < ticks; ++tick) {
    for (const pid_t pid : busy) gpu.Call(pid);
    gpu.Tick();
  }
}

TEST(Lending, CachesGoFirstThenLeasesThenTheLongestIdle) {
  DrivenGpu gpu;
  gpu.Add(1, {.live = 5 * kGiB});
  gpu.Add(2, {.live = 4 * kGiB});
  gpu.Add(3, {.live = kGiB, .leased = 5 * kGiB});
  gpu.Add(4, {.live = kGiB, .cached = 3 * kGiB});
  gpu.Add(5, {.live = 2 * kGiB});
  WorkFor(gpu, 3, {1, 3, 4});
  WorkFor(gpu, 3, {});
  for (const char* expected : {"reclaim", "loan", "sleep"}) {
    gpu.seen.clear();
    gpu.Allocate(5, 3 * kGiB);
    gpu.Tick();
    EXPECT_EQ(gpu.seen, (std::map<std::string, int>{{expected, 1}}));
  }
  EXPECT_TRUE(gpu.jobs[2].is_asleep);
}

TEST(Lending, AJobThatCannotSleepGetsOnlyCaches) {
  DrivenGpu gpu;
  gpu.Add(1, {.live = 8 * kGiB, .cached = 2 * kGiB});
  gpu.Add(2, {.live = kGiB, .leased = 9 * kGiB});
  gpu.Add(3, {.live = kGiB, .sleeps = false});
  WorkFor(gpu, 3, {});
  for (const uint64_t bytes : {3 * kGiB, 2 * kGiB}) {
    gpu.Allocate(3, bytes);
    gpu.Tick();
  }
  EXPECT_EQ(gpu.seen, (std::map<std::string, int>{{"refusal", 1}, {"reclaim", 1}}));
}

TEST(Lending, ThreeBusyJobsGetEqualTurns) {
  DrivenGpu gpu;
  for (const pid_t pid : {1, 2, 3}) gpu.Add(pid, {.live = 12 * kGiB, .is_asleep = pid > 1});
  std::map<pid_t, int> awake;
  for (int tick = 0; tick < 900; ++tick) {
    WorkFor(gpu, 1, {1, 2, 3});
    for (const auto& [pid, job] : gpu.jobs) awake[pid] += job.is_asleep ? 0 : 1;
  }
  EXPECT_EQ(awake, (std::map<pid_t, int>{{1, 300}, {2, 300}, {3, 300}}));
}

TEST(Lending, ABusySleeperDoesNotWakeIntoLessThanItHad) {
  DrivenGpu gpu;
  gpu.Add(1, {.live = 4 * kGiB, .cached = 8 * kGiB});
  gpu.Add(2, {});
  gpu.Allocate(2, 10 * kGiB);
  WorkFor(gpu, 45, {1, 2});
  EXPECT_TRUE(gpu.jobs[1].is_asleep);
  WorkFor(gpu, 30, {1, 2});
  EXPECT_FALSE(gpu.jobs[1].is_asleep);
}

TEST(Lending, OfTwoThatWaitForEachOtherTheLastFails) {
  for (const bool is_patient : {false, true}) {
    DrivenGpu gpu;
    for (const pid_t pid : {1, 2}) gpu.Add(pid, {.live = 9 * kGiB});
    gpu.Allocate(1, 4 * kGiB, is_patient);
    gpu.Tick();
    gpu.Allocate(2, 4 * kGiB, is_patient);
    gpu.Tick();
    EXPECT_EQ(gpu.jobs[2].failures, 1);
    gpu.jobs.erase(2);
    gpu.Tick();
    EXPECT_EQ(gpu.jobs[1].live, 13 * kGiB);
  }
}

TEST(Lending, TwoThatWaitForEachOtherBesideAThirdGiveItMinutesToEnd) {
  DrivenGpu gpu;
  for (const pid_t pid : {1, 2}) gpu.Add(pid, {.live = 7 * kGiB});
  gpu.Add(3, {.live = 5 * kGiB, .gives = false, .sleeps = false});
  for (const pid_t pid : {1, 2}) gpu.Allocate(pid, 2 * kGiB, /*is_patient=*/true);
  WorkFor(gpu, 290, {3});
  EXPECT_TRUE(gpu.seen.empty());
  WorkFor(gpu, 20, {3});
  EXPECT_EQ(gpu.jobs[2].failures, 1);
  EXPECT_EQ(gpu.jobs[1].live, 9 * kGiB);
}

TEST(Lending, ALenderThatCannotSleepSuspendsOnlyABorrower) {
  for (const bool has_borrowed : {false, true}) {
    DrivenGpu gpu;
    gpu.Add(1, {.live = 5 * kGiB, .sleeps = false});
    gpu.Add(2, {.live = 14 * kGiB, .has_borrowed = has_borrowed});
    gpu.Allocate(1, 4 * kGiB, /*is_patient=*/true);
    gpu.jobs[1].wait->demand.is_owed = true;
    WorkFor(gpu, 5, {});
    EXPECT_EQ(gpu.jobs[2].is_asleep, has_borrowed);
  }
}

void TakeRandomStep(DrivenGpu& gpu, std::mt19937& random, std::map<pid_t, bool>& is_busy) {
  const auto below = [&](unsigned end) { return random() % end; };
  const auto pid = static_cast<pid_t>(1 + below(6));
  const uint64_t bytes = (1 + below(8)) * kGiB;
  if (!gpu.jobs.contains(pid)) {
    const uint64_t leased = below(2) == 0 && bytes + kGiB <= gpu.Available() ? bytes + kGiB : 0;
    gpu.Add(pid, {.leased = leased,
                  .priority = below(4) == 0 ? 1 : 0,
                  .gives = below(5) > 0,
                  .sleeps = below(5) > 0});
    return;
  }
  DrivenGpu::Job& job = gpu.jobs[pid];
  const auto choice = below(20);
  if (choice < 8 && (job.leased == 0 || job.live + job.cached + bytes / 2 <= job.leased))
    gpu.Allocate(pid, bytes / 2, choice < 4);
  if (choice >= 8 && choice < 10 && !job.wait && !job.is_asleep)
    job.cached += std::exchange(job.live, 0);
  if (choice >= 10 && choice < 15) is_busy[pid] = !is_busy[pid];
  if (choice == 19 && !job.wait) gpu.jobs.erase(pid);
}

// Once jobs only work, each that can sleep gets its turn, unless one that cannot is in its way.
void ExpectNobodyStarves(DrivenGpu& gpu) {
  std::erase_if(gpu.jobs, [](const auto& entry) {
    return !entry.second.wait && (!entry.second.sleeps || entry.second.priority > 0);
  });
  std::set<pid_t> starving = gpu.jobs | std::views::keys | std::ranges::to<std::set>();
  for (int tick = 0; tick < 3000 && !starving.empty(); ++tick) {
    WorkFor(gpu, 1, gpu.jobs | std::views::keys | std::ranges::to<std::vector>());
    std::erase_if(starving, [&](pid_t pid) { return !gpu.jobs[pid].wait; });
    // A job that cannot sleep, has a higher priority or has a lease may keep others waiting until
    // it ends.
    std::erase_if(gpu.jobs, [&](const auto& entry) {
      const DrivenGpu::Job& job = entry.second;
      return !starving.contains(entry.first) && (!job.sleeps || job.priority > 0 || tick >= 2000);
    });
    if (tick == 1999) {
      const bool all_take_turns =
          std::ranges::all_of(starving, [&](pid_t pid) { return gpu.jobs[pid].is_asleep; });
      EXPECT_FALSE(all_take_turns && !starving.empty()) << "A sleeper got no turn.";
    }
  }
  EXPECT_TRUE(starving.empty()) << "A job waits for ever.";
}

TEST(Lending, RandomHistoriesBreakNoLeaseAndStarveNobody) {
  std::map<std::string, int> seen;
  for (unsigned seed = 1; seed <= 14 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    DrivenGpu gpu;
    std::map<pid_t, bool> is_busy;
    for (int tick = 0; tick < 400; ++tick) {
      TakeRandomStep(gpu, random, is_busy);
      for (const pid_t pid : gpu.jobs | std::views::keys) {
        if (is_busy[pid]) gpu.Call(pid);
      }
      gpu.Tick();
    }
    ExpectNobodyStarves(gpu);
    for (const auto& [what, count] : gpu.seen) seen[what] += count;
  }
  for (const char* what :
       {"reclaim", "loan", "sleep", "displacement", "turn", "refusal", "deadlock"})
    EXPECT_GT(seen[what], 0) << what;
}

}  // namespace
}  // namespace gpukeeper
