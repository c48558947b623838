#include "server/daemon/node.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "server/daemon/memory/device_chooser.h"
#include "simulator/node/node.h"
#include "tests/support/result_matchers.h"
#include "tests/support/sample_job.h"

namespace gpukeeper {
namespace {

// Leases and suspensions with all of the daemon's threads, and callers on threads of their own.

using Leases = std::vector<LeaseRecord>;

class SkippingTime final : public TimeSource {
 public:
  Clock::time_point Now() const override { return TimeSource::Now() + skipped_.load(); }
  std::chrono::system_clock::time_point WallNow() const override {
    return TimeSource::WallNow() + skipped_.load();
  }
  void Skip(Clock::duration duration) { skipped_ = skipped_.load() + duration; }

 private:
  std::atomic<Clock::duration> skipped_;
};

class NodeTest : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    const std::string folder = std::format("{}node-{}", testing::TempDir(), getpid());
    sim::Node::Create(folder, {.gpu_count = 2, .memory_bytes = 10 * kGiB}).value();
    const std::string socket = std::format("/tmp/gk-node-test-{}.sock", getpid());
    for (const auto& [name, value] : std::map<const char*, std::string>{
             {sim::kNodeVariable, folder},
             {"CUDA_INJECTION64_PATH", "server/agent/libgpukeeper_agent.so"},
             {"GPUKEEPER_AGENT_SOCKET", socket},
             {"GPUKEEPER_ALLOW", "reclaim,suspend"}})
      setenv(name, value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
    // Never destroyed, like the daemon's: its threads are detached.
    node = new Node{{.worker = "server/worker/gpukeeper-worker",
                     .count_reclaimed = [](const std::string& /*gpu*/, uint64_t /*bytes*/) {},
                     .lending = {std::chrono::hours(1), std::chrono::hours(1)}},
                    time,
                    Must(StateFile::Open(folder + "/state"))};
    remove_socket = Must(node->ListenForAgents(socket));
    node->Start();
    loop_thread = std::thread([] { node->loop.run(); });
  }

  static void TearDownTestSuite() {
    Spawn(node->loop, [] { return node->Stop(); });
    loop_thread.join();
    remove_socket = {};
  }

  // Runs `work`, which returns an Async, on the loop, and waits for it.
  template <typename Work>
  static auto Call(const Work& work) {
    const auto outcome =
        std::make_shared<std::promise<typename std::invoke_result_t<Work>::value_type>>();
    auto future = outcome->get_future();
    Spawn(node->loop, [outcome, work]() -> Async<> {
      outcome->set_value(co_await work());
      co_return Result<>();
    });
    return future.get();
  }

  void SetUp() override { Must(Call(&AwaitReadings)); }

  static Async<> AwaitReadings() {
    GK_CO_TRY(co_await node->inventory.Attached());
    const Deadline deadline = Clock::now() + std::chrono::seconds(20);
    const auto is_unread = [](const DeviceStatus* device) { return device->error.has_value(); };
    while (std::ranges::any_of(node->sampler.Statuses(), is_unread)) {
      if (Clock::now() >= deadline) co_return FailWithDeadline();
      co_await Sleep(std::chrono::milliseconds(10));
    }
    co_return Result<>();
  }

  static Result<Leases> Create(const std::string& id, uint64_t bytes, LeaseRequest request = {}) {
    request.ids = {id};
    request.devices = {Must(Call([] { return node->inventory.FindUuid("0"); }))};
    request.size_bytes = request.limit_bytes = bytes;
    request.ttl = std::chrono::hours(1);
    return Call([request] { return node->lease_manager.Create(request, kNoDeadline); });
  }

  static void Delete(const LeaseRecord& lease) {
    Must(Call([lease] { return node->leases.End(lease, "was deleted").Wait(kNoDeadline); }));
  }

  // Waits until `condition`, which runs on the loop, holds.
  static bool Eventually(const std::function<bool()>& condition) {
    return Call([&]() -> Async<> {
             for (const Deadline deadline = Clock::now() + std::chrono::seconds(20);
                  !condition();) {
               if (Clock::now() >= deadline) co_return FailWithDeadline();
               co_await Sleep(std::chrono::milliseconds(10));
             }
             co_return Result<>();
           })
        .has_value();
  }

  static ProcessKey KeyOf(const SampleJob& job) {
    return Must(Call([pid = job.pid()] { return node->proc.Resolve({pid}); })).key;
  }

  // NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables): the suite's.
  static inline SkippingTime time;
  static inline Node* node = nullptr;
  static inline std::thread loop_thread;
  static inline Cleanup remove_socket;
  // NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)
};

TEST_F(NodeTest, OfManyRivalsOneWins) {
  std::vector<std::future<Result<Leases>>> calls;
  calls.reserve(50);
  for (int i = 0; i < 50; ++i)
    calls.push_back(
        std::async(std::launch::async, [i] { return Create(std::to_string(i), 6 * kGiB); }));
  Leases granted;
  for (auto& call : calls) {
    const Result<Leases> leases = call.get();
    if (leases) granted.append_range(*leases);
    EXPECT_TRUE(leases || FailsWith(leases, Reason::kOutOfMemory));
  }
  EXPECT_EQ(granted.size(), 1);
  std::ranges::for_each(granted, Delete);
}

TEST_F(NodeTest, ALeaseLastsForItsTtlFromTheLastRenewal) {
  const LeaseRecord renewed = Must(Create("renewed", kGiB))[0];
  Must(Create("left", kGiB));
  time.Skip(std::chrono::minutes(40));
  Must(Call([&]() -> Async<> {
    node->leases.Renew(renewed);
    co_return Result<>();
  }));
  time.Skip(std::chrono::minutes(40));
  bool outlasts = false;
  EXPECT_TRUE(Eventually([&] {
    outlasts = node->records.lease("renewed") != nullptr;
    return node->records.lease("left") == nullptr;
  }));
  EXPECT_TRUE(outlasts);
  time.Skip(std::chrono::minutes(40));
  EXPECT_TRUE(Eventually([] { return node->records.lease("renewed") == nullptr; }));
  // Its hold is closed a moment later. Wait for that: the next test needs the whole GPU.
  Delete(renewed);
}

TEST_F(NodeTest, AnAgentClaimsItsLease) {
  const LeaseRecord lease =
      Must(Create("whole", 10 * kGiB,
                  {.holder = {Must(Call([] { return node->proc.Resolve({getpid()}); })).key}}))[0];
  SampleJob child("simulator/gpukeeper-sim");
  EXPECT_TRUE(child.EndsIntact());
  Delete(lease);
}

TEST_F(NodeTest, LeasesAndSuspensionsThatRaceLoseNoJob) {
  SampleJob job("simulator/gpukeeper-sim");
  const ProcessKey key = KeyOf(job);
  const LeaseRequest forceful{.may_reclaim = true, .may_suspend = {key}};
  constexpr uint64_t kNeedsTheJobsRoom = 10 * kGiB - 512 * kMiB;
  const LeaseRecord first = Must(Create("first", kNeedsTheJobsRoom, forceful))[0];
  EXPECT_EQ(first.room_steps.size(), 1);
  Delete(first);
  {
    const auto lease_often = [&](const std::string& id, uint64_t bytes) {
      for (int i = 0; i < 10; ++i)
        std::ranges::for_each(Create(id, bytes, forceful).value_or(Leases()), Delete);
    };
    const std::jthread large(lease_often, "large", kNeedsTheJobsRoom);
    const std::jthread small(lease_often, "small", kGiB);
    for (int i = 0; i < 5; ++i) {
      std::ignore = Call([key] { return node->suspender.Resume(key, kNoDeadline); });
      std::ignore = Call([key] { return node->suspender.Suspend(key, {}, kNoDeadline); });
    }
  }
  // An attempt that it joins may still fail for a lease that is gone by now.
  std::ignore = Call([key] { return node->suspender.Resume(key, kNoDeadline); });
  Must(Call([key] { return node->suspender.Resume(key, kNoDeadline); }));
  EXPECT_TRUE(job.EndsIntact());
}

TEST_F(NodeTest, ALeaseIsPutOffUntilEachGpuHasBeenRead) {
  const std::unique_ptr<sim::Node> machine = sim::Node::FromEnvironment();
  const auto stall_first_reading = [&machine] {
    if (node->inventory.attachment()) machine->fault(0) = sim::GpuFault::kHang;
  };
  const auto candidates = Call([&]() -> Async<std::vector<std::string>> {
    node->inventory.Detach();
    const Cleanup listening = node->inventory.listeners().Add(stall_first_reading);
    for (int tries = 0; tries < 10 && !node->inventory.attachment(); ++tries)
      std::ignore = co_await node->inventory.Attach().Wait(kNoDeadline);
    if (!node->inventory.attachment()) co_return FailWithDeadline();
    LeaseRequest request;
    request.ids.emplace_back("early");
    co_return co_await node->chooser.FindCandidates(request, Clock::now());
  });
  machine->fault(0) = sim::GpuFault::kNone;
  EXPECT_TRUE(FailsWith(candidates, Reason::kBusy));
  Must(Call(&AwaitReadings));
  Delete(Must(Create("early", kGiB))[0]);
}

}  // namespace

}  // namespace gpukeeper
