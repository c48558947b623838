#include "core/cuda/pool_drain.h"

#include <algorithm>

#include "core/cuda/buffer.h"

namespace gpukeeper::cuda {
namespace {

// Two of the pool's steps, so that any range of this size covers a whole one.
constexpr uint64_t kSmallestPiece = 64 * kMiB;
constexpr int kMostRounds = 64;

Result<> Recycle(const PoolRef& pool, const StreamRef& stream, uint64_t bytes) {
  // The buffer is freed at once. A GPU too full for it is what the caller is there to cure.
  const Result<> allocated = AllocateFromPool(pool, stream, bytes).transform([](const Buffer&) {});
  if (!allocated && allocated.error().reason != Reason::kOutOfMemory) return allocated;
  GK_TRY(stream.Synchronize());
  GK_TRY(pool.Trim());
  return {};
}

}  // namespace

Result<uint64_t> DrainPool(const PoolRef& pool, const ContextRef& context) {
  GK_ASSIGN(PoolUsage usage, pool.Usage());
  GK_ASSIGN(const uint64_t may_reuse, pool.Get(PoolSetting::kReuseAllowOpportunistic));
  if (may_reuse == 0 || usage.cached_bytes() < kSmallestPiece) return 0;
  GK_ASSIGN(const Stream stream, CreateStream(context));
  const uint64_t at_first = usage.reserved_bytes;
  uint64_t piece = kSmallestPiece;
  for (int round = 0; round < kMostRounds; ++round) {
    piece = std::min(piece, usage.cached_bytes()) / kSmallestPiece * kSmallestPiece;
    if (piece == 0) break;
    const uint64_t before = usage.reserved_bytes;
    GK_TRY(Recycle(pool, stream, piece));
    GK_ASSIGN(usage, pool.Usage());
    // No fall means that the pool had to grow for the piece: its free memory lies in smaller ones.
    piece = usage.reserved_bytes < before
                ? std::max(kSmallestPiece, SaturatingSubtract(at_first, usage.reserved_bytes))
                : piece / 2;
  }
  return SaturatingSubtract(at_first, usage.reserved_bytes);
}

}  // namespace gpukeeper::cuda
