#ifndef GPUKEEPER_CORE_WIRE_FRAME_H_
#define GPUKEEPER_CORE_WIRE_FRAME_H_

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/error.h"
#include "core/wire/protocol_generated.h"

namespace gpukeeper::wire {

// Sent by both ends, for a later release that needs to know of an addition. Every version stays
// readable.
inline constexpr uint32_t kProtocolVersion = 1;

// What counts of a Hello's `allow` and `lease_tokens`.
inline constexpr size_t kMaxAllowBytes = 256;
inline constexpr size_t kMaxTokensBytes = 2048;

// How long a workload's cuInit waits for the Welcome. The rest of its start fits in a second.
inline constexpr std::chrono::milliseconds kWelcomeTimeout{900};

// A frame is a little-endian 32-bit size, then a Message of that many bytes.
using FrameHeader = std::array<uint8_t, 4>;
using Frame = std::vector<uint8_t>;
inline constexpr size_t kMaxMessageBytes = 2 * kMiB;

Frame EncodeBody(BodyUnion body);

// Takes any member of the union Body.
template <typename Body>
Frame Encode(Body body) {
  BodyUnion any;
  any.Set(std::move(body));
  return EncodeBody(std::move(any));
}

// These trust nothing in their input.
Result<size_t> MessageSize(const FrameHeader& header, size_t most = kMaxMessageBytes);
Result<BodyUnion> Decode(std::span<const uint8_t> message);
// For a whole frame, as in a datagram.
Result<BodyUnion> DecodeFrame(std::span<const uint8_t> frame);

// How many descriptors travel with these.
size_t CountFiles(const std::vector<std::unique_ptr<LeaseFilesT>>& leases);

// A blocking stream socket. A workload may close any descriptor and reuse its number, so `is_ours`
// is asked before each use.
struct Socket {
  int file;
  bool (*is_ours)() = [] { return true; };
};

// These raise no SIGPIPE. False or empty if the socket has been closed, at either end.
Result<bool> Send(Socket socket, std::span<const uint8_t> frame);
Result<std::optional<BodyUnion>> Receive(Socket socket);

}  // namespace gpukeeper::wire

#endif  // GPUKEEPER_CORE_WIRE_FRAME_H_
