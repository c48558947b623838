#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/wire/convert.h"
#include "core/wire/frame.h"
#include "tests/fuzz/targets.h"

namespace gpukeeper::fuzz {
namespace {

// All text in an answer goes on into replies.
void CheckText(const PoolInfo& pool) { Require(IsSafeText(pool.id) && !pool.id.contains('/')); }
void CheckText(const TrimResult& trimmed) { CheckText(trimmed.pool); }
void CheckText(const Release& release) {
  Require(IsSafeText(release.gpu) && IsSafeText(release.id) && IsSafeText(release.note));
}
void CheckText(const cuda::DeviceProperties& device) { Require(IsSafeText(device.uuid)); }
void CheckText(const ContextInfo& context) { CheckText(context.device); }

void CheckText(const WorkloadInfo& workload) {
  for (const WorkloadContext& context : workload.contexts) CheckText(context.device);
}

void CheckText(const BufferInfo& buffer) {
  Require(IsSafeText(buffer.id) && !buffer.id.contains('/') && IsSafeText(buffer.spec.pool));
  if (!buffer.advice) return;
  Require(IsSafeText(buffer.advice->preferred_location) &&
          IsSafeText(buffer.advice->last_prefetch_location) &&
          std::ranges::all_of(buffer.advice->accessed_by, IsSafeText));
}

template <typename Item>
void CheckText(const std::vector<Item>& items) {
  for (const Item& item : items) CheckText(item);
}

template <typename T>
void CheckAnswerAs(const wire::AnswerUnion& any) {
  const Result<T> answer = wire::FromAnswer<T>(any);
  if (!answer)
    Require(IsSafeText(answer.error().message) && IsSafeText(answer.error().driver_error) &&
            answer.error().reason <= Reason::kLast);
  if constexpr (requires { CheckText(*answer); }) {
    if (answer) CheckText(*answer);
  }
}

template <typename... Types>
void CheckAnswerAsEach(const wire::AnswerUnion& any) {
  (CheckAnswerAs<Types>(any), ...);
}

bool CheckMessage(std::string_view input) {
  // Aligned, as the channel's buffer is.
  const std::vector<uint8_t> message(input.begin(), input.end());
  const Result<wire::BodyUnion> body = wire::Decode(message);
  if (!Accepted(body)) return false;
  if (const wire::ReplyT* reply = body->AsReply()) {
    CheckAnswerAsEach<void, PoolInfo, std::vector<PoolInfo>, TrimResult, BufferInfo,
                      std::vector<BufferInfo>, WorkloadInfo, std::vector<Release>, ContextInfo,
                      std::vector<cuda::DeviceProperties>, cuda::Limits, ProbeTimes,
                      cuda::CheckpointState>(reply->answer);
  }
  // What it unpacks to is bounded by its size.
  Require(wire::EncodeBody(*body).size() <= 64 * message.size() + 256);
  return true;
}

template <typename Body>
std::string SeedOf(Body body) {
  const wire::Frame frame = wire::Encode(std::move(body));
  return {frame.begin() + sizeof(wire::FrameHeader), frame.end()};
}

template <typename Value>
std::string ReplyOf(const Value& value) {
  return SeedOf(wire::ToReply(1, wire::ToAnswer(value)));
}

}  // namespace

std::vector<Target> WireTargets() {
  const PoolInfo pool{"p", true, 1, {{cuda::PoolSetting::kReleaseThreshold, 9}}, {2, 3, 4, 5}};
  const BufferInfo buffer{
      "b", {BufferKind::kManaged, 5}, AdviceInfo{true, "host", {"GPU-1", "host"}, "GPU-2"}};
  wire::RequestT request{.id = 1, .device = "GPU-1"};
  request.call.Set(wire::TrimPoolT{.pool = "default"});
  return {{"message",
           CheckMessage,
           {SeedOf(wire::HelloT{
                .protocol_version = 1, .release = "1", .allow = "reclaim", .lease_tokens = "t"}),
            SeedOf(request), SeedOf(wire::ToReply(1, Fail(Reason::kBusy, "Busy."))),
            ReplyOf(TrimResult{1, pool}), ReplyOf(std::vector{pool, pool}),
            ReplyOf(std::vector{buffer, buffer}),
            ReplyOf(WorkloadInfo{.contexts = {{.device = {.uuid = "GPU-1"}}}}),
            ReplyOf(std::vector{Release{.gpu = "GPU-1", .id = "p", .note = "None."}}),
            ReplyOf(cuda::Limits{{cuda::Limit::kStackSize, 16}})}}};
}

}  // namespace gpukeeper::fuzz
