#include <sys/socket.h>
#include <unistd.h>

#include <ranges>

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

TEST(Wire, HugeAndEmptyMessagesAreRefused) {
  EXPECT_TRUE(FailsWith(MessageSize({0xff, 0xff, 0xff, 0xff}), Reason::kInternal));
  EXPECT_TRUE(FailsWith(Decode({}), Reason::kInternal));
}

TEST(Wire, APeersTextIsMadeSafeToPassOn) {
  const Result<> failed =
      RoundTrip<void>(Fail(Reason::kInUse, "{}", "\xff\n" + std::string(9999, 'x')));
  EXPECT_EQ(failed.error().message, "??" + std::string(998, 'x'));
  EXPECT_EQ(Must(RoundTrip<PoolInfo>(ToAnswer(PoolInfo{"../a"}))).id, "..?a");
}

std::vector<uint8_t> Finished(flatbuffers::FlatBufferBuilder& builder, Answer kind,
                              flatbuffers::Offset<void> answer) {
  builder.Finish(
      CreateMessage(builder, Body::Reply, CreateReply(builder, 1, kind, answer).Union()));
  return builder.GetBufferSpan() | std::ranges::to<std::vector>();
}

TEST(Wire, AMessageThatWouldUnpackToMoreThanItsSizeIsRefused) {
  for (const bool long_text : {true, false}) {
    flatbuffers::FlatBufferBuilder builder;
    const auto text = builder.CreateString(std::string(long_text ? 100'000 : 1, 'x'));
    const auto settings =
        builder.CreateVectorOfStructs(std::vector<Setting>(long_text ? 1 : 10'000));
    const auto pool = CreatePool(builder, text, false, 0, settings);
    const auto list = CreatePoolList(builder, builder.CreateVector(std::vector(1000, pool)));
    EXPECT_TRUE(
        FailsWith(Decode(Finished(builder, Answer::PoolList, list.Union())), Reason::kInternal));
  }
}

TEST(Wire, AnAnswerWithoutItsValueCanBeCopied) {
  flatbuffers::FlatBufferBuilder builder;
  const BodyUnion body = Must(Decode(Finished(builder, Answer::Pool, {})));
  EXPECT_EQ(AnswerUnion(body.AsReply()->answer).type, Answer::NONE);
}

TEST(Serve, SaysHelloSkipsWhatIsLateAndEndsWithItsSocket) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  Must(Send({ends[0]}, Encode(RequestT{.id = 8, .deadline_ns = 1})));
  Must(Send({ends[0]}, Encode(RequestT{.id = 9, .deadline_ns = INT64_MAX})));
  shutdown(ends[0], SHUT_WR);

  Must(Serve({ends[1]}, {.run = [](const RequestT& request) {
               return Fail(Reason::kNotFound, "{}", request.id);
             }}));
  close(ends[1]);
  EXPECT_EQ(Must(Receive({ends[0]}))->AsHello()->protocol_version, kProtocolVersion);
  EXPECT_TRUE(FailsWith(CheckAnswer(Must(Receive({ends[0]}))->AsReply()->answer),
                        Reason::kDeadlineExceeded));
  EXPECT_TRUE(
      FailsWith(CheckAnswer(Must(Receive({ends[0]}))->AsReply()->answer), Reason::kNotFound, "9"));
  EXPECT_FALSE(Must(Receive({ends[0]})).has_value());
  EXPECT_FALSE(Must(Send({ends[0]}, Encode(HelloT{}))));
  close(ends[0]);
}

}  // namespace

}  // namespace gpukeeper::wire
