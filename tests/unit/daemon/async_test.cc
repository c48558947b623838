#include <asio/local/connect_pair.hpp>

#include "core/wire/convert.h"
#include "core/wire/frame.h"
#include "server/daemon/async/promise.h"
#include "server/daemon/async/shared_reading.h"
#include "server/daemon/workers/channel.h"
#include "tests/support/result_matchers.h"

namespace gpukeeper {
namespace {

class AsyncTest : public testing::Test {
 protected:
  // Runs the loop until `work` has ended.
  template <typename Work>
  auto Finish(Work work) {
    std::optional<typename std::invoke_result_t<Work>::value_type> result;
    Spawn(loop, [&]() -> Async<> {
      result = co_await work();
      co_return Result<>();
    });
    loop.restart();
    while (!result && loop.run_one() > 0) {
    }
    return std::move(result).value();
  }

  Loop loop;
};

TEST_F(AsyncTest, APromiseOutlastsAWaiterThatGivesUp) {
  const Promise<int> promise;
  EXPECT_TRUE(
      FailsWith(Finish([&] { return promise.Wait(Clock::now()); }), Reason::kDeadlineExceeded));
  promise.Resolve(1);
  promise.Resolve(2);
  EXPECT_EQ(Must(Finish([&] { return promise.Wait(Clock::now()); })), 1);
}

TEST_F(AsyncTest, ThoseWhoAskDuringAReadingShareTheNext) {
  SharedReading<int> reading;
  const Promise<> driver;
  int begun = 0;
  const auto read = [&]() -> Async<int> {
    const int number = ++begun;
    GK_CO_TRY(co_await driver.Wait(kNoDeadline));
    co_return number;
  };
  const auto ask = [&] { return reading.Take(read); };
  const std::array askers = {Spawn(loop, ask), Spawn(loop, ask), Spawn(loop, ask)};
  loop.poll();
  EXPECT_EQ(begun, 1);
  driver.Resolve({});
  std::vector<int> answers;
  answers.reserve(askers.size());
  for (const Promise<int>& asker : askers)
    answers.push_back(Must(Finish([&] { return asker.Wait(kNoDeadline); })));
  EXPECT_EQ(answers, (std::vector{1, 2, 2}));
  EXPECT_EQ(Must(Finish(ask)), 3);
}

TEST_F(AsyncTest, TurnsComeInOrderAndTheLineIsBounded) {
  Turns turns;
  Cleanup first = Must(Finish([&] { return turns.Take(kNoDeadline); }));
  EXPECT_TRUE(
      FailsWith(Finish([&] { return turns.Take(Clock::now()); }), Reason::kDeadlineExceeded));

  std::vector<size_t> served;
  for (size_t i = 0; i < Turns::kMaxWaiting; ++i) {
    Spawn(loop, [&, i]() -> Async<> {
      GK_CO_ASSIGN(const Cleanup turn, co_await turns.Take(kNoDeadline));
      served.push_back(i);
      co_return Result<>();
    });
  }
  EXPECT_TRUE(FailsWith(Finish([&] { return turns.Take(kNoDeadline); }), Reason::kBusy));
  EXPECT_TRUE(served.empty());
  first = {};
  loop.run();
  EXPECT_EQ(served.size(), Turns::kMaxWaiting);
  EXPECT_TRUE(std::ranges::is_sorted(served));
}

TEST_F(AsyncTest, AChannelClosesOnAPeerThatBreaksTheProtocol) {
  const wire::Frame hello = wire::Encode(wire::HelloT{.protocol_version = 99});
  const wire::Frame reply = wire::Encode(wire::ToReply(1, wire::ToAnswer()));
  const auto is_answered = [&](const std::vector<wire::Frame>& script) {
    Channel::Socket ours(loop);
    Channel::Socket theirs(loop);
    asio::local::connect_pair(ours, theirs);
    Must(wire::Send({theirs.native_handle()}, script[0]));
    // The rest follows the request.
    theirs.async_wait(asio::socket_base::wait_read, [&](std::error_code) {
      std::ignore = wire::Send({theirs.native_handle()}, script[1]);
      shutdown(theirs.native_handle(), SHUT_WR);
    });
    const auto channel = Channel::Open(loop, std::move(ours));
    const bool answered = Finish([&] { return channel->Call("", {}, kNoDeadline); }).has_value();
    EXPECT_FALSE(Finish([&] { return channel->closed().Wait(kNoDeadline); }));
    return answered;
  };
  EXPECT_TRUE(is_answered({hello, reply}));
  EXPECT_FALSE(is_answered({reply, reply}));
  EXPECT_FALSE(is_answered({hello, wire::Encode(wire::ToReply(2, wire::ToAnswer()))}));
  EXPECT_FALSE(is_answered({hello, {0xff, 0xff, 0xff, 0xff}}));
  EXPECT_FALSE(is_answered({hello, {reply.begin(), reply.end() - 1}}));
}

}  // namespace

}  // namespace gpukeeper
