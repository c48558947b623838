#include <algorithm>
#include <deque>
#include <format>

#include "gpukeeper/client.h"

namespace gpukeeper {
namespace {

// The most that the daemon takes in one call.
constexpr size_t kChunkBytes = 1 << 20;
// Enough to keep the network and the daemon busy at once.
constexpr size_t kChunksInFlight = 4;

absl::Status CheckFits(const Client& client, const std::string& name, size_t bytes,
                       const TransferOptions& options) {
  v1::GetBufferRequest request;
  request.set_name(name);
  const absl::StatusOr<v1::Buffer> buffer = client.GetBuffer(request, options.call);
  if (!buffer.ok()) return buffer.status();
  const uint64_t size = buffer->size_bytes();
  if (options.offset_bytes <= size && bytes <= size - options.offset_bytes) return absl::OkStatus();
  return MakeError(
      absl::StatusCode::kOutOfRange,
      std::format("{} bytes at offset {} pass the end of the buffer, which has {} bytes.", bytes,
                  options.offset_bytes, size),
      "OUT_OF_RANGE");
}

// `start` sends the call for a chunk of `data`, given its offset in the buffer, and `finish` takes
// the chunk and its response. Every call that was started has ended when this returns.
template <typename Byte, typename Start, typename Finish>
absl::Status InChunks(absl::Span<Byte> data, const TransferOptions& options, Start start,
                      Finish finish) {
  std::deque<std::invoke_result_t<Start, absl::Span<Byte>, uint64_t>> calls;
  absl::Status status;
  size_t started = 0;
  for (size_t done = 0;; calls.pop_front()) {
    for (; status.ok() && started < data.size() && calls.size() < kChunksInFlight;
         started += kChunkBytes) {
      calls.push_back(start(data.subspan(started, kChunkBytes), options.offset_bytes + started));
    }
    if (calls.empty()) return status;
    const auto response = calls.front().Get();
    const absl::Span<Byte> chunk = data.subspan(done, kChunkBytes);
    status.Update(response.ok() ? finish(chunk, *response) : response.status());
    done += chunk.size();
    if (status.ok() && options.on_progress) options.on_progress(done, data.size());
  }
}

}  // namespace

absl::Status Client::UploadBytes(const std::string& buffer, absl::Span<const char> data,
                                 const TransferOptions& options) const {
  if (absl::Status fits = CheckFits(*this, buffer, data.size(), options); !fits.ok()) return fits;
  const auto start = [&](absl::Span<const char> chunk, uint64_t offset) {
    v1::WriteBufferRequest request;
    request.set_name(buffer);
    request.set_offset_bytes(offset);
    request.set_data(chunk.data(), chunk.size());
    return AsyncWriteBuffer(request, options.call);
  };
  return InChunks(data, options, start, [](auto&&...) { return absl::OkStatus(); });
}

absl::Status Client::DownloadBytes(const std::string& buffer, absl::Span<char> data,
                                   const TransferOptions& options) const {
  if (absl::Status fits = CheckFits(*this, buffer, data.size(), options); !fits.ok()) return fits;
  const auto start = [&](absl::Span<char> chunk, uint64_t offset) {
    v1::ReadBufferRequest request;
    request.set_name(buffer);
    request.set_offset_bytes(offset);
    request.set_length_bytes(chunk.size());
    return AsyncReadBuffer(request, options.call);
  };
  const auto finish = [](absl::Span<char> chunk, const v1::ReadBufferResponse& response) {
    if (response.data().size() != chunk.size()) {
      return absl::DataLossError(std::format("The daemon sent {} bytes for a range of {}.",
                                             response.data().size(), chunk.size()));
    }
    std::ranges::copy(response.data(), chunk.begin());
    return absl::OkStatus();
  };
  return InChunks(data, options, start, finish);
}

}  // namespace gpukeeper
