#include <asio/local/connect_pair.hpp>

#include "core/wire/convert.h"
#include "core/wire/frame.h"
#include "server/daemon/async/promise.h"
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
  const auto stays_open = [&](const std::vector<wire::Frame>& script) {
    Channel::Socket ours(loop);
    Channel::Socket theirs(loop);
    asio::local::connect_pair(ours, theirs);
    for (const wire::Frame& frame : script) Must(wire::Send(theirs.native_handle(), frame));
    theirs.shutdown(asio::socket_base::shutdown_send);
    const auto channel = Channel::Open(loop, std::move(ours));
    const bool answered = Finish([&] { return channel->Call("", {}, kNoDeadline); }).has_value();
    EXPECT_EQ(answered, channel->is_open());
    return answered;
  };
  EXPECT_TRUE(stays_open({hello, reply}));
  EXPECT_FALSE(stays_open({reply, reply}));
  EXPECT_FALSE(stays_open({hello, wire::Encode(wire::ToReply(2, wire::ToAnswer()))}));
  EXPECT_FALSE(stays_open({hello, {0xff, 0xff, 0xff, 0xff}}));
  EXPECT_FALSE(stays_open({hello, {reply.begin(), reply.end() - 1}}));
}

}  // namespace

}  // namespace gpukeeper
