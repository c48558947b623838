#ifndef GPUKEEPER_CORE_WIRE_FRAME_H_
#define GPUKEEPER_CORE_WIRE_FRAME_H_

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/error.h"
#include "core/wire/protocol_generated.h"

namespace gpukeeper::wire {

// Raised when a peer needs to know of an addition. Every version stays readable.
inline constexpr uint32_t kProtocolVersion = 1;

// A frame is a little-endian 32-bit size, then a Message of that many bytes.
using FrameHeader = std::array<uint8_t, 4>;
using Frame = std::vector<uint8_t>;
inline constexpr size_t kMaxMessageBytes = 2 * kMiB;

Frame EncodeBody(BodyUnion body);

// Takes a HelloT, a RequestT or a ReplyT.
template <typename Body>
Frame Encode(Body body) {
  BodyUnion any;
  any.Set(std::move(body));
  return EncodeBody(std::move(any));
}

// These trust nothing in their input.
Result<size_t> MessageSize(const FrameHeader& header);
Result<BodyUnion> Decode(std::span<const uint8_t> message);

// Blocking I/O that raises no SIGPIPE. False or empty if the peer has closed the socket.
Result<bool> Send(int socket, std::span<const uint8_t> frame);
Result<std::optional<BodyUnion>> Receive(int socket);

}  // namespace gpukeeper::wire

#endif  // GPUKEEPER_CORE_WIRE_FRAME_H_
