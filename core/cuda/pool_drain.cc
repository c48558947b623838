#include "core/cuda/pool_drain.h"

#include <algorithm>
#include <chrono>

#include "core/cuda/buffer.h"

namespace gpukeeper::cuda {
namespace {

// Two of the pool's steps, so that any range of this size covers a whole one.
constexpr uint64_t kSmallestPiece = 64 * kMiB;
constexpr uint64_t kLargestPiece = 512 * kMiB;

constexpr std::chrono::seconds kMaxDrainTime{1};

Result<> Recycle(const PoolRef& pool, const StreamRef& stream, uint64_t bytes) {
  // Otherwise the stream could be made to wait for a free that is still queued, and so for the
  // program, which is paused.
  constexpr PoolSetting kMayWait = PoolSetting::kReuseAllowInternalDependencies;
  GK_ASSIGN(const uint64_t may_wait, pool.Get(kMayWait));
  GK_TRY(pool.Set(kMayWait, 0));
  const Cleanup put_back([&] { std::ignore = pool.Set(kMayWait, may_wait); });
  // The buffer is freed at once. A GPU too full for it is what the caller is there to cure.
  const Result<> allocated = AllocateFromPool(pool, stream, bytes).transform([](const Buffer&) {});
  if (!allocated && allocated.error().reason != Reason::kOutOfMemory) return allocated;
  GK_TRY(stream.Synchronize());
  GK_TRY(pool.Trim());
  return {};
}

}  // namespace

Result<uint64_t> DrainPool(const PoolRef& pool, const ContextRef& context,
                           const std::function<std::optional<Cleanup>()>& pause_program) {
  GK_ASSIGN(const PoolUsage at_first, pool.Usage());
  GK_ASSIGN(const uint64_t may_reuse, pool.Get(PoolSetting::kReuseAllowOpportunistic));
  if (may_reuse == 0 || at_first.cached_bytes() < kSmallestPiece) return 0;
  GK_ASSIGN(const MemoryInfo memory, context.Memory());
  const uint64_t largest = std::clamp(memory.free_bytes / 8, kSmallestPiece, kLargestPiece);
  GK_ASSIGN(const Stream stream, CreateStream(context));
  PoolUsage usage = at_first;

  const auto end = std::chrono::steady_clock::now() + kMaxDrainTime;
  uint64_t released = 0;
  uint64_t piece = kSmallestPiece;
  while (std::chrono::steady_clock::now() < end) {
    const std::optional<Cleanup> paused = pause_program();
    if (!paused) break;
    GK_ASSIGN(const PoolUsage now, pool.Usage());
    if (now.used_bytes != usage.used_bytes || now.reserved_bytes != usage.reserved_bytes) break;
    piece = std::min(piece, usage.cached_bytes()) / kSmallestPiece * kSmallestPiece;
    if (piece == 0) break;
    const uint64_t before = usage.reserved_bytes;
    GK_TRY(Recycle(pool, stream, piece));
    GK_ASSIGN(usage, pool.Usage());
    if (usage.reserved_bytes > before) break;
    released += before - usage.reserved_bytes;
    // No fall means that the pool had to grow for the piece: its free memory lies in smaller ones.
    piece =
        usage.reserved_bytes < before ? std::clamp(released, kSmallestPiece, largest) : piece / 2;
  }
  return released;
}

}  // namespace gpukeeper::cuda
