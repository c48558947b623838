#include "core/cuda/capture_counter.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>

#include "core/cuda/stream.h"

namespace gpukeeper::cuda {
namespace {

// Driver 580 has it in word 51 behind pointer 11.
constexpr size_t kPointersSearched = 256;
constexpr size_t kWordsSearched = 256;

// Stops at memory that is not mapped, or that belongs to a device.
template <typename T>
std::vector<T> ReadOwnMemory(const void* address, size_t count) {
  std::vector<T> values(count);
  const iovec to{static_cast<void*>(values.data()), count * sizeof(T)};
  const iovec from{const_cast<void*>(address), to.iov_len};
  values.resize(std::max<ssize_t>(process_vm_readv(getpid(), &to, 1, &from, 1, 0), 0) / sizeof(T));
  return values;
}

// By pointer, the words behind it.
using Neighbourhood = std::vector<std::vector<uint32_t>>;

Neighbourhood ReadBehind(const std::vector<const void*>& pointers) {
  Neighbourhood words;
  words.reserve(pointers.size());
  for (const void* pointer : pointers)
    words.push_back(ReadOwnMemory<uint32_t>(pointer, kWordsSearched));
  return words;
}

// The capture ends with the result. Its graph joins `graphs`, to be destroyed later.
Result<Cleanup> BeginCapture(const StreamRef& stream, std::vector<Cleanup>& graphs) {
  const ContextRef& context = stream.context();
  GK_TRY(context.Call("begin a capture", &Api::StreamBeginCapture, stream.handle(),
                      CU_STREAM_CAPTURE_MODE_RELAXED));
  return Cleanup([stream, &graphs] {
    CUgraph graph = nullptr;
    if (stream.context().Call("end a capture", &Api::StreamEndCapture, stream.handle(), &graph))
      graphs.push_back(stream.context().CallLater("destroy a graph", &Api::GraphDestroy, graph));
  });
}

std::unexpected<Error> FailWithoutCount() {
  return Fail(Reason::kUnsupported, "This driver's count of graph captures cannot be found.");
}

}  // namespace

Result<CaptureCounter> CaptureCounter::Find(const ContextRef& context) {
  GK_ASSIGN(const Stream first, CreateStream(context));
  GK_ASSIGN(const Stream second, CreateStream(context));
  const auto pointers = ReadOwnMemory<const void*>(context.handle(), kPointersSearched);
  // They outlast the last reading, so that a count of graphs does not pass for one of captures.
  std::vector<Cleanup> graphs;
  graphs.reserve(2);
  // Each with the number of our own captures at the time.
  std::vector<std::pair<uint32_t, Neighbourhood>> readings;
  readings.emplace_back(0, ReadBehind(pointers));
  {
    GK_ASSIGN(const Cleanup one, BeginCapture(first, graphs));
    readings.emplace_back(1, ReadBehind(pointers));
    GK_ASSIGN(const Cleanup two, BeginCapture(second, graphs));
    readings.emplace_back(2, ReadBehind(pointers));
  }
  readings.emplace_back(0, ReadBehind(pointers));

  // A pointer to a neighbour on the heap may reach the same word, but only in this context. So the
  // nearest pointer counts.
  std::map<const uint32_t*, Place> by_address;
  const Neighbourhood& before = readings[0].second;
  for (size_t pointer = 0; pointer < before.size(); ++pointer) {
    for (size_t word = 0; word < before[pointer].size(); ++word) {
      const bool follows = std::ranges::all_of(readings, [&](const auto& reading) {
        const std::vector<uint32_t>& words = reading.second[pointer];
        return word < words.size() && words[word] == before[pointer][word] + reading.first;
      });
      if (!follows) continue;
      const uint32_t* address = static_cast<const uint32_t*>(pointers[pointer]) + word;
      Place& nearest = by_address.try_emplace(address, pointer, word).first->second;
      if (word < nearest.word) nearest = {pointer, word};
    }
  }
  if (by_address.empty()) return FailWithoutCount();
  CaptureCounter counter;
  for (const auto& [address, place] : by_address) counter.places_.push_back(place);
  return counter;
}

Result<uint32_t> CaptureCounter::Read(const ContextRef& context) const {
  const auto pointers = ReadOwnMemory<const void*>(context.handle(), kPointersSearched);
  uint32_t count = 0;
  for (const auto [pointer, word] : places_) {
    if (pointer >= pointers.size()) return FailWithoutCount();
    const auto words = ReadOwnMemory<uint32_t>(pointers[pointer], word + 1);
    if (word >= words.size()) return FailWithoutCount();
    count = std::max(count, words[word]);
  }
  return count;
}

}  // namespace gpukeeper::cuda
