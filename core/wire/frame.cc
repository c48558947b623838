#include "core/wire/frame.h"

#include <sys/socket.h>

#include <bit>
#include <cerrno>

namespace gpukeeper::wire {
namespace {

static_assert(std::endian::native == std::endian::little);

// Repeats `transfer` until all of `bytes` is done. False if the peer closed first.
template <typename Byte, typename Transfer>
Result<bool> TransferAll(std::span<Byte> bytes, Transfer transfer) {
  while (!bytes.empty()) {
    const ssize_t count = transfer(bytes);
    if (count > 0) {
      bytes = bytes.subspan(count);
    } else if (count == 0 || errno == EPIPE || errno == ECONNRESET) {
      return false;
    } else if (errno != EINTR) {
      return FailWithErrno("use the daemon's socket");
    }
  }
  return true;
}

Result<bool> ReceiveAll(int socket, std::span<uint8_t> bytes) {
  return TransferAll(bytes, [&](auto rest) { return recv(socket, rest.data(), rest.size(), 0); });
}

}  // namespace

Frame EncodeBody(BodyUnion body) {
  MessageT message;
  message.body = std::move(body);
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(Message::Pack(builder, &message));
  const auto header = std::bit_cast<FrameHeader>(uint32_t{builder.GetSize()});
  Frame frame(header.size() + builder.GetSize());
  std::ranges::copy(builder.GetBufferSpan(), std::ranges::copy(header, frame.begin()).out);
  return frame;
}

Result<size_t> MessageSize(const FrameHeader& header) {
  const auto size = std::bit_cast<uint32_t>(header);
  if (size <= kMaxMessageBytes) return size;
  return Fail(Reason::kInternal, "The peer sent a message of {} bytes, which is too large.", size);
}

Result<BodyUnion> Decode(std::span<const uint8_t> message) {
  flatbuffers::Verifier verifier(message.data(), message.size());
  if (!VerifyMessageBuffer(verifier)) {
    return Fail(Reason::kInternal, "The peer sent a malformed message.");
  }
  MessageT unpacked;
  GetMessage(message.data())->UnPackTo(&unpacked);
  return std::move(unpacked.body);
}

Result<bool> Send(int socket, std::span<const uint8_t> frame) {
  return TransferAll(
      frame, [&](auto rest) { return send(socket, rest.data(), rest.size(), MSG_NOSIGNAL); });
}

Result<std::optional<BodyUnion>> Receive(int socket) {
  FrameHeader header{};
  GK_ASSIGN(bool open, ReceiveAll(socket, header));
  if (!open) return std::nullopt;
  GK_ASSIGN(const size_t size, MessageSize(header));
  std::vector<uint8_t> message(size);
  GK_ASSIGN(open, ReceiveAll(socket, message));
  if (!open) return std::nullopt;
  return Decode(message);
}

}  // namespace gpukeeper::wire
