#include "server/agent/hooks/copy_pool.h"

#include <immintrin.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <exception>

#include "common/units.h"
#include "server/agent/quiet_thread.h"

namespace gpukeeper::agent {
namespace {

constexpr size_t kChunkBytes = 128 * kKiB;
constexpr size_t kSmallPageBytes = 4 * kKiB;
constexpr size_t kHugePageBytes = 2 * kMiB;
constexpr std::chrono::milliseconds kSpinTime{2};
constexpr size_t kCacheLineBytes = 64;

void CopyPastTheCache(std::byte* to, const std::byte* from, size_t bytes) {
  constexpr size_t kPrefetchBytes = 2 * kKiB;
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kCacheLineBytes);
  std::memcpy(to, from, head);
  size_t done = head;
  for (; done + kCacheLineBytes <= bytes; done += kCacheLineBytes) {
    if (done + kPrefetchBytes < bytes) __builtin_prefetch(from + done + kPrefetchBytes);
    for (size_t part = done; part < done + kCacheLineBytes; part += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + part),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + part)));
    }
  }
  std::memcpy(to + done, from + done, bytes - done);
  _mm_sfence();
}

[[gnu::target("clflushopt")]] void Evict(const std::byte* start, size_t bytes) {
  for (size_t offset = 0; offset < bytes; offset += kCacheLineBytes)
    _mm_clflushopt(const_cast<std::byte*>(start + offset));
}

}  // namespace

CopyPool::CopyPool(unsigned helpers, std::span<std::byte> to_touch) : to_touch_(to_touch) {
  const Cleanup unblock = BlockSignals();
  try {
    while (helpers_.size() < helpers) helpers_.emplace_back([this] { Help(); });
  } catch (const std::exception&) {
    Log("A checkpoint has fewer threads to copy with than it could use.");
  }
}

CopyPool::~CopyPool() {
  stopping_ = true;
  ++wakeups_;
  wakeups_.notify_all();
}

void CopyPool::Copy(std::byte* to, const std::byte* from, size_t bytes, bool evict_source) {
  evict_source_ = evict_source && __builtin_cpu_supports("clflushopt");
  to_ = to;
  from_ = from;
  bytes_ = bytes;
  const auto chunks = static_cast<int64_t>((bytes + kChunkBytes - 1) / kChunkBytes);
  chunks_unfinished_ = chunks;
  chunks_unclaimed_ = chunks;
  ++wakeups_;
  wakeups_.notify_all();
  while (chunks_unfinished_ > 0) {
    if (!CopyAChunk()) _mm_pause();
  }
}

void CopyPool::Help() {
  auto last_work = std::chrono::steady_clock::now();
  for (int seen = wakeups_; !stopping_; seen = wakeups_) {
    if (TouchSomePages() || CopyAChunk()) {
      last_work = std::chrono::steady_clock::now();
    } else if (std::chrono::steady_clock::now() < last_work + kSpinTime) {
      _mm_pause();
    } else {
      wakeups_.wait(seen);
      last_work = std::chrono::steady_clock::now();
    }
  }
}

bool CopyPool::CopyAChunk() {
  int64_t unclaimed = chunks_unclaimed_;
  do {
    if (unclaimed == 0) return false;
  } while (!chunks_unclaimed_.compare_exchange_weak(unclaimed, unclaimed - 1));
  const size_t offset = (unclaimed - 1) * kChunkBytes;
  const size_t bytes = std::min(kChunkBytes, bytes_ - offset);
  CopyPastTheCache(to_ + offset, from_ + offset, bytes);
  if (evict_source_) Evict(from_ + offset, bytes);
  --chunks_unfinished_;
  return true;
}

bool CopyPool::TouchSomePages() {
  if (touched_bytes_ >= to_touch_.size()) return false;
  const size_t start = touched_bytes_.fetch_add(kHugePageBytes);
  const size_t end = std::min(start + kHugePageBytes, to_touch_.size());
  // A write that changes nothing, even while a copy fills the page. It is in assembly because a
  // compiler would turn it into a read.
  for (size_t offset = start; offset < end; offset += kSmallPageBytes)
    asm volatile("lock addb $0, %0" : "+m"(to_touch_[offset]));
  return true;
}

}  // namespace gpukeeper::agent
