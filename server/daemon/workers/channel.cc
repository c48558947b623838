#include "server/daemon/workers/channel.h"

#include <asio/as_tuple.hpp>
#include <asio/read.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/write.hpp>

#include "core/wire/convert.h"
#include "core/wire/frame.h"

namespace gpukeeper {
namespace {

constexpr auto kAwait = asio::as_tuple(asio::use_awaitable);

Result<> Checked(const std::tuple<std::error_code, size_t>& transfer) {
  const std::error_code& error = std::get<0>(transfer);
  if (!error) return {};
  return Fail(Reason::kInternal, "The connection broke: {}.", error.message());
}

}  // namespace

Async<wire::AnswerUnion> Channel::Call(std::string device, wire::CallUnion call,
                                       Deadline deadline) {
  GK_CO_ASSIGN(const Cleanup turn, co_await turns_.Take(deadline));
  wire::RequestT request{.id = ++last_id_,
                         .deadline_ns = wire::ToWire(deadline),
                         .device = std::move(device),
                         .call = std::move(call)};
  Result<wire::AnswerUnion> answer = co_await Exchange(std::move(request));
  if (!answer) Close();
  co_return answer;
}

void Channel::Close() {
  std::error_code ignored;
  std::ignore = socket_.close(ignored);
}

Async<wire::AnswerUnion> Channel::Exchange(wire::RequestT request) {
  if (!greeted_) {
    GK_CO_ASSIGN(const wire::BodyUnion hello, co_await Receive());
    if (hello.AsHello() == nullptr)
      co_return Fail(Reason::kInternal, "The peer did not say hello.");
    greeted_ = true;
  }
  const uint64_t id = request.id;
  const wire::Frame frame = wire::Encode(std::move(request));
  GK_CO_TRY(Checked(co_await asio::async_write(socket_, asio::buffer(frame), kAwait)));
  GK_CO_ASSIGN(wire::BodyUnion body, co_await Receive());
  wire::ReplyT* reply = body.AsReply();
  if (reply == nullptr || reply->id != id) {
    co_return Fail(Reason::kInternal, "The peer did not answer the request that it was sent.");
  }
  co_return std::move(reply->answer);
}

Async<wire::BodyUnion> Channel::Receive() {
  wire::FrameHeader header{};
  GK_CO_TRY(Checked(co_await asio::async_read(socket_, asio::buffer(header), kAwait)));
  GK_CO_ASSIGN(const size_t size, wire::MessageSize(header));
  std::vector<uint8_t> message(size);
  GK_CO_TRY(Checked(co_await asio::async_read(socket_, asio::buffer(message), kAwait)));
  co_return wire::Decode(message);
}

}  // namespace gpukeeper
