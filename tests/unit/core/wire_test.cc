#include <sys/socket.h>
#include <unistd.h>

#include <random>

#include "core/executor/dispatch.h"
#include "core/executor/serve.h"
#include "core/wire/convert.h"
#include "core/wire/frame.h"
#include "tests/support/result_matchers.h"

namespace gpukeeper::wire {
namespace {

std::vector<uint8_t> MessageOf(const Frame& frame) {
  return {frame.begin() + sizeof(FrameHeader), frame.end()};
}

template <typename T>
Result<T> RoundTrip(Result<AnswerUnion> answer) {
  const BodyUnion body = Must(Decode(MessageOf(Encode(ToReply(7, std::move(answer))))));
  return FromAnswer<T>(body.AsReply()->answer);
}

BufferInfo SampleBuffer() {
  return {"b", {BufferKind::kManaged, 5}, AdviceInfo{true, "host", {"GPU-1", "host"}, "GPU-2"}};
}

TEST(Wire, AnswersSurviveARoundTrip) {
  const PoolInfo pool{
      "p", true, 1, {{cuda::PoolSetting::kReleaseThreshold, UINT64_MAX}}, {2, 3, 4, 5}};
  const TrimResult trimmed = Must(RoundTrip<TrimResult>(ToAnswer(TrimResult{9, pool})));
  EXPECT_EQ(trimmed.released_bytes, 9);
  EXPECT_EQ(trimmed.pool.settings, pool.settings);
  EXPECT_EQ(trimmed.pool.usage.used_peak_bytes, 5);

  const auto buffers =
      Must(RoundTrip<std::vector<BufferInfo>>(ToAnswer(std::vector{SampleBuffer()})));
  ASSERT_EQ(buffers.size(), 1);
  EXPECT_EQ(buffers[0].spec, SampleBuffer().spec);
  EXPECT_EQ(buffers[0].advice->accessed_by, SampleBuffer().advice->accessed_by);
}

TEST(Wire, ErrorsAndWrongAnswersAreErrors) {
  EXPECT_TRUE(FailsWith(RoundTrip<void>(Fail(Reason::kInUse, "Busy.")), Reason::kInUse, "Busy."));
  EXPECT_TRUE(FailsWith(RoundTrip<PoolInfo>(ToAnswer()), Reason::kInternal));
}

TEST(Wire, AdditionsOfALaterReleaseAreHandled) {
  EXPECT_TRUE(FailsWith(RoundTrip<void>(Fail(static_cast<Reason>(999), "New.")), Reason::kInternal,
                        "New."));
  const std::vector<Setting> settings = {{0, 16}, {200, 1}};
  EXPECT_TRUE(FailsWith(LimitsFromWire(settings), Reason::kUnsupported));
  AnswerUnion answer;
  answer.Set(LimitListT{.items = settings});
  EXPECT_EQ(Must(RoundTrip<cuda::Limits>(answer)), (cuda::Limits{{cuda::Limit::kStackSize, 16}}));
}

TEST(Wire, DamagedMessagesAreRefusedOrReadSafely) {
  EXPECT_TRUE(FailsWith(MessageSize({0xff, 0xff, 0xff, 0xff}), Reason::kInternal));
  EXPECT_TRUE(FailsWith(Decode({}), Reason::kInternal));
  const std::vector<uint8_t> intact =
      MessageOf(Encode(ToReply(1, ToAnswer(std::vector{SampleBuffer()}))));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same cases every time.
  int refused = 0;
  for (int i = 0; i < 5000; ++i) {
    std::vector<uint8_t> damaged = intact;
    damaged[random() % damaged.size()] = random();
    const Result<BodyUnion> body = Decode(damaged);
    refused +=
        !body || !body->AsReply() || !FromAnswer<std::vector<BufferInfo>>(body->AsReply()->answer);
  }
  EXPECT_GT(refused, 1000);
}

TEST(Executor, SkipsARequestWhoseDeadlineHasPassed) {
  Executor executor;
  RequestT request{.id = 4, .deadline_ns = ToWire(std::chrono::steady_clock::now())};
  request.call.Set(PrepareT{});
  const ReplyT reply = Dispatch(executor, request);
  EXPECT_EQ(reply.id, 4);
  EXPECT_TRUE(FailsWith(CheckAnswer(reply.answer), Reason::kDeadlineExceeded));
}

TEST(Executor, SaysHelloAnswersAndEndsWithItsSocket) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  RequestT request{.id = 9, .deadline_ns = INT64_MAX, .device = "GPU-0"};
  request.call.Set(GetLimitsT{});
  Must(Send(ends[0], Encode(std::move(request))));
  shutdown(ends[0], SHUT_WR);

  Executor executor;
  Must(Serve(executor, ends[1]));
  close(ends[1]);
  EXPECT_EQ(Must(Receive(ends[0]))->AsHello()->protocol_version, kProtocolVersion);
  EXPECT_TRUE(FailsWith(CheckAnswer(Must(Receive(ends[0]))->AsReply()->answer), Reason::kNotFound));
  EXPECT_FALSE(Must(Receive(ends[0])).has_value());
  EXPECT_FALSE(Must(Send(ends[0], Encode(HelloT{}))));
  close(ends[0]);
}

}  // namespace

}  // namespace gpukeeper::wire
