#include "core/wire/frame.h"

#include <sys/socket.h>

#include <bit>
#include <cerrno>
#include <stdexcept>

#include "flatbuffers/minireflect.h"

namespace gpukeeper::wire {
namespace {

static_assert(std::endian::native == std::endian::little);

// Repeats `transfer` until all of `bytes` is done. False if the peer closed first.
template <typename Byte, typename Transfer>
Result<bool> TransferAll(Socket socket, std::span<Byte> bytes, Transfer transfer) {
  while (!bytes.empty()) {
    if (!socket.is_ours()) return false;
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

Result<bool> ReceiveAll(Socket socket, std::span<uint8_t> bytes) {
  return TransferAll(socket, bytes,
                     [&](auto rest) { return recv(socket.file, rest.data(), rest.size(), 0); });
}

// Items of a list can share one string or vector, so a small message could unpack to any size.
class ExpansionCheck : public flatbuffers::IterationVisitor {
 public:
  // Only a reply has lists of tables. It must have been verified.
  static bool Passes(const Reply& reply, size_t message_bytes) {
    const Answer kind = reply.answer_type();
    if (reply.answer() == nullptr || kind == Answer::NONE || kind > Answer::MAX ||
        kind == Answer::Bytes)
      return true;
    ExpansionCheck check(message_bytes);
    try {
      flatbuffers::IterateObject(static_cast<const uint8_t*>(reply.answer()),
                                 AnswerTypeTable()->type_refs[std::to_underlying(kind) - 1](),
                                 &check);
      return true;
    } catch (const std::length_error&) {
      return false;
    }
  }

  void StartSequence() override { Spend(sizeof(flatbuffers::uoffset_t)); }
  void String(const flatbuffers::String* text) override { Spend(text->size()); }

 private:
  explicit ExpansionCheck(size_t budget) : budget_(budget) {}

  // The visit has no other way to stop.
  void Spend(size_t bytes) {
    if (bytes > budget_) throw std::length_error("expands");
    budget_ -= bytes;
  }

  size_t budget_;
};

// A union may name a type and lack the value, which its copy constructor does not survive.
template <typename Union>
void DropIfEmpty(Union& any) {
  if (any.value == nullptr) any.Reset();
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

Result<size_t> MessageSize(const FrameHeader& header, size_t most) {
  const auto size = std::bit_cast<uint32_t>(header);
  if (size <= most) return size;
  return Fail(Reason::kInternal, "The peer sent a message of {} bytes, which is too large.", size);
}

Result<BodyUnion> Decode(std::span<const uint8_t> message) {
  // Each table that is not shared takes at least this much.
  constexpr size_t kSmallestTable = 8;
  flatbuffers::Verifier verifier(
      message.data(), message.size(),
      {.max_tables = static_cast<flatbuffers::uoffset_t>(message.size() / kSmallestTable)});
  const Message* root = VerifyMessageBuffer(verifier) ? GetMessage(message.data()) : nullptr;
  const Reply* reply = root != nullptr ? root->body_as_Reply() : nullptr;
  if (root == nullptr || (reply != nullptr && !ExpansionCheck::Passes(*reply, message.size()))) {
    return Fail(Reason::kInternal, "The peer sent a malformed message.");
  }
  MessageT unpacked;
  root->UnPackTo(&unpacked);
  DropIfEmpty(unpacked.body);
  if (ReplyT* answered = unpacked.body.AsReply()) DropIfEmpty(answered->answer);
  if (RequestT* request = unpacked.body.AsRequest()) DropIfEmpty(request->call);
  return std::move(unpacked.body);
}

Result<BodyUnion> DecodeFrame(std::span<const uint8_t> frame) {
  // A copy, since a message must be aligned.
  const std::span message = frame.subspan(std::min(frame.size(), sizeof(FrameHeader)));
  return Decode(std::vector(message.begin(), message.end()));
}

size_t CountFiles(const std::vector<std::unique_ptr<LeaseFilesT>>& leases) {
  size_t count = 0;
  for (const auto& lease : leases) {
    if (lease->has_ledger) count += lease->has_hold ? 2 : 1;
  }
  return count;
}

Result<bool> Send(Socket socket, std::span<const uint8_t> frame) {
  return TransferAll(socket, frame, [&](auto rest) {
    return send(socket.file, rest.data(), rest.size(), MSG_NOSIGNAL);
  });
}

Result<std::optional<BodyUnion>> Receive(Socket socket) {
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
