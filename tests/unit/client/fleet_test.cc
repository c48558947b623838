#include <chrono>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gpukeeper/fit.h"
#include "gpukeeper/mock_connection.h"

namespace gpukeeper {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using Verdict = Fit::Verdict;

v1::WatchDevicesResponse StateOf(const std::string& name,
                                 const std::vector<uint64_t>& available = {}) {
  v1::WatchDevicesResponse state;
  state.mutable_node()->set_kubernetes_name(name);
  for (const uint64_t bytes : available) {
    v1::Device& device = *state.add_devices();
    device.mutable_health()->set_schedulable(true);
    device.mutable_memory()->set_free_bytes(10);
    device.mutable_memory()->set_available_bytes(bytes);
  }
  return state;
}

bool Eventually(const std::function<bool()>& condition) {
  const auto give_up = std::chrono::steady_clock::now() + seconds(20);
  while (!condition() && std::chrono::steady_clock::now() < give_up)
    std::this_thread::sleep_for(milliseconds(2));
  return condition();
}

// Its daemons say only what the test has them say.
class FleetTest : public testing::Test {
 protected:
  using Listener = Observer<v1::WatchDevicesResponse>;

  class Daemon : public Connection {
   public:
    Daemon(FleetTest& test, std::string address) : test_(&test), address_(std::move(address)) {}

    Watch WatchDevices(const v1::WatchDevicesRequest& /*request*/, const Listener& observer,
                       const CallOptions& /*options*/) override {
      const std::scoped_lock lock(test_->mutex);
      test_->listeners[address_] = observer;
      // A deferred end is never seen to have come, and is not waited for.
      return {std::async(std::launch::deferred, [] { return absl::CancelledError(""); }),
              Cancellation()};
    }

   private:
    FleetTest* test_;
    std::string address_;
  };

  std::unique_ptr<Fleet> Start(size_t max_connecting = 64) {
    FleetOptions options{.addresses = {"service"},
                         .lookup_interval = milliseconds(5),
                         .max_connecting = max_connecting};
    options.look_up = [this](const std::string& /*name*/) {
      const std::scoped_lock lock(mutex);
      return records;
    };
    options.connect = [this](const ConnectionOptions& connection) {
      return Client(std::make_shared<Daemon>(*this, connection.address));
    };
    return Fleet::Start(options).value();
  }

  void SetRecords(absl::StatusOr<std::vector<std::string>> answer) {
    const std::scoped_lock lock(mutex);
    records = std::move(answer);
  }

  Listener ListenerOf(const std::string& address) {
    EXPECT_TRUE(Eventually([&] {
      const std::scoped_lock lock(mutex);
      return listeners.contains(address);
    }));
    const std::scoped_lock lock(mutex);
    return listeners.at(address);
  }

  std::mutex mutex;
  absl::StatusOr<std::vector<std::string>> records = std::vector<std::string>{"one:1", "two:1"};
  std::map<std::string, Listener> listeners;
};

TEST_F(FleetTest, ASilentNodeKeepsNoOtherWaitingForItsTurn) {
  const auto fleet = Start(/*max_connecting=*/1);
  ListenerOf("two:1").on_message(StateOf("b"));
  EXPECT_TRUE(fleet->Find("b")->live());
  EXPECT_FALSE(fleet->WaitUntilComplete({}));
  ListenerOf("one:1").on_interruption(absl::UnavailableError("down"));
  EXPECT_TRUE(fleet->WaitUntilComplete({}));
}

TEST_F(FleetTest, ANodeThatFailsIsMarkedAndKeepsItsLastState) {
  const auto fleet = Start();
  ListenerOf("one:1").on_message(StateOf("a", {5}));
  const auto heard = fleet->Find("a")->heard;
  ListenerOf("one:1").on_interruption(absl::UnavailableError("down"));
  const Fleet::NodePtr node = fleet->Find("a");
  EXPECT_EQ(node->status.message(), "down");
  EXPECT_EQ(std::pair(node->heard, node->state->devices_size()), std::pair(heard, 1));
  EXPECT_EQ(FitOn(*node, {1}).verdict, Verdict::kNodeDown);
  // Its successor, at another address.
  ListenerOf("two:1").on_message(StateOf("a"));
  EXPECT_EQ(fleet->Find("a")->address, "two:1");
}

TEST_F(FleetTest, NodesComeAndGoButOutlastALookupThatFails) {
  const auto fleet = Start();
  ListenerOf("one:1").on_message(StateOf("a"));
  SetRecords(absl::UnavailableError("no DNS"));
  EXPECT_TRUE(Eventually([&] { return !fleet->lookup_status().ok(); }));
  EXPECT_EQ(fleet->Nodes().size(), 2);
  SetRecords(std::vector<std::string>{"three:1"});
  ListenerOf("three:1").on_message(StateOf("c"));
  EXPECT_EQ(fleet->Find("a"), nullptr);
  EXPECT_EQ(fleet->Nodes(), std::vector{fleet->Find("c")});
}

Fleet::NodePtr NodeWith(const v1::WatchDevicesResponse& state,
                        std::shared_ptr<Connection> connection = {}) {
  return std::make_shared<FleetNode>("address", Client(std::move(connection)), absl::OkStatus(),
                                     std::make_shared<v1::WatchDevicesResponse>(state));
}

TEST(Fit, SaysHowFarANodeIsFromFitting) {
  const Fleet::NodePtr node = NodeWith(StateOf("a", {8, 3, 5}));
  EXPECT_EQ(FitOn(*node, {4, 2}).devices,
            (std::vector{&node->state->devices(2), &node->state->devices(0)}));
  EXPECT_EQ(FitOn(*node, {4, 2}).verdict, Verdict::kFits);
  EXPECT_EQ(FitOn(*node, {4, 3}).verdict, Verdict::kNoRoom);
  EXPECT_EQ(FitOn(*node, {11}).verdict, Verdict::kTooSmall);
  EXPECT_EQ(FitOn(*node, {1, 4}).verdict, Verdict::kTooFewUsable);
}

TEST(Fit, TakesDevicesWithoutANode) {
  const v1::WatchDevicesResponse state = StateOf("a", {8, 3, 5});
  const Fit fit = FitOn(state.devices(), {6});
  EXPECT_EQ(fit.verdict, Verdict::kFits);
  EXPECT_THAT(fit.devices, testing::ElementsAre(&state.devices(0)));
}

TEST(ReclaimSurvey, AsksByDryRunAndKeepsTheAnswer) {
  const auto mock = std::make_shared<testing::StrictMock<MockConnection>>();
  EXPECT_CALL(
      *mock, BatchCreateLeases(
                 testing::Property(&v1::BatchCreateLeasesRequest::validate_only, true), testing::_))
      .WillOnce(testing::Return(absl::ResourceExhaustedError("no")));
  ReclaimSurvey survey;
  for (int i = 0; i < 100; ++i)
    EXPECT_TRUE(absl::IsResourceExhausted(
        survey.Ask({NodeWith(StateOf("a"), mock)}, {1}, seconds(5))[0].status()));
}

}  // namespace

}  // namespace gpukeeper
