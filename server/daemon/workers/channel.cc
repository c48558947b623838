#include "server/daemon/workers/channel.h"

#include <asio/as_tuple.hpp>
#include <asio/read.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/write.hpp>

#include "core/wire/convert.h"

namespace gpukeeper {
namespace {

constexpr auto kAwait = asio::as_tuple(asio::use_awaitable);
// For what every agent sends without anyone having named it.
constexpr size_t kSmallMessageBytes = 16 * kKiB;

Result<> Checked(const std::tuple<std::error_code, size_t>& transfer) {
  const std::error_code& error = std::get<0>(transfer);
  if (!error) return {};
  return Fail(Reason::kInternal, "The connection broke: {}.", error.message());
}

size_t MaxAnswerBytes(const wire::CallUnion& call) {
  if (call.AsDescribeWorkload() || call.AsDescribeActivity()) return kSmallMessageBytes;
  return call.AsListBuffers() || call.AsReadBuffer() ? wire::kMaxMessageBytes : 256 * kKiB;
}

}  // namespace

std::shared_ptr<Channel> Channel::Open(Loop& loop, Socket socket) {
  std::shared_ptr<Channel> channel(new Channel(std::move(socket)));
  Spawn(loop, [channel]() -> Async<> {
    while (channel->is_open()) {
      if (const Result<> received = co_await channel->ReceiveOne(); !received)
        channel->Close(received.error());
    }
    co_return Result<>();
  });
  return channel;
}

Async<> Channel::Welcome(std::string default_allow) {
  return Send(wire::Encode(wire::WelcomeT{.protocol_version = wire::kProtocolVersion,
                                          .default_allow = std::move(default_allow)}));
}

Async<wire::AnswerUnion> Channel::Call(std::string device, wire::CallUnion call,
                                       Deadline deadline) {
  GK_CO_ASSIGN(const Cleanup lock, co_await mutex_.Lock(deadline));
  if (!hello_.done()) GK_CO_TRY(co_await hello_.Wait(kNoDeadline));
  if (!is_open()) GK_CO_TRY(co_await closed_.Wait(kNoDeadline));
  const Outstanding out = out_.emplace(++last_id_, MaxAnswerBytes(call));
  GK_CO_TRY(co_await Send(wire::Encode(wire::RequestT{.id = out.id,
                                                      .deadline_ns = wire::ToWire(deadline),
                                                      .device = std::move(device),
                                                      .call = std::move(call)})));
  GK_CO_ASSIGN(const auto answer, co_await out.answer.Wait(kNoDeadline));
  co_return std::move(*answer);
}

void Channel::Close(const Error& why) {
  std::error_code ignored;
  std::ignore = socket_.close(ignored);
  closed_.Resolve(std::unexpected(why));
  hello_.Resolve(std::unexpected(why));
  if (out_) std::exchange(out_, std::nullopt)->answer.Resolve(std::unexpected(why));
}

Async<> Channel::Send(wire::Frame frame) {
  const Result<> sent = Checked(co_await asio::async_write(socket_, asio::buffer(frame), kAwait));
  if (!sent) Close(sent.error());
  co_return sent;
}

Async<> Channel::ReceiveOne() {
  wire::FrameHeader header{};
  GK_CO_TRY(Checked(co_await asio::async_read(socket_, asio::buffer(header), kAwait)));
  if (hello_.done() && !out_)
    co_return Fail(Reason::kInternal, "The peer spoke without being asked.");
  GK_CO_ASSIGN(const size_t size,
               wire::MessageSize(header, out_ ? out_->max_bytes : kSmallMessageBytes));
  std::vector<uint8_t> message(size);
  GK_CO_TRY(Checked(co_await asio::async_read(socket_, asio::buffer(message), kAwait)));
  GK_CO_ASSIGN(wire::BodyUnion body, wire::Decode(message));
  if (!hello_.done()) {
    if (body.AsHello() == nullptr) co_return Fail(Reason::kInternal, "The peer did not say hello.");
    hello_.Resolve(*body.AsHello());
    co_return Result<>();
  }
  wire::ReplyT* reply = body.AsReply();
  if (reply == nullptr || !out_ || reply->id != out_->id) {
    co_return Fail(Reason::kInternal, "The peer did not answer the request that it was sent.");
  }
  std::exchange(out_, std::nullopt)
      ->answer.Resolve(std::make_shared<wire::AnswerUnion>(std::move(reply->answer)));
  co_return Result<>();
}

}  // namespace gpukeeper
