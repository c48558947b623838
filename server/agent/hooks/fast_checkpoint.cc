#include "server/agent/hooks/fast_checkpoint.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <format>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "common/units.h"
#include "core/executor/cgroup_limits.h"
#include "server/agent/hooks/copy_pool.h"
#include "server/agent/hooks/hooks.h"
#include "server/agent/quiet_thread.h"

namespace gpukeeper::agent {
namespace {

constexpr size_t kMinBufferBytes = 64 * kMiB;
constexpr size_t kMinSharedCopyBytes = 512 * kKiB;
constexpr unsigned kMaxCopyThreads = 8;

using Bytes = std::span<std::byte>;

struct HostBuffer {
  std::mutex mutex;
  unsigned threads = 1;
  // What the driver has now, and what is kept for it.
  Bytes lent;
  Bytes kept;
  // While a buffer is lent.
  std::optional<CopyPool> pool;
};

HostBuffer& TheHostBuffer() {
  static HostBuffer& buffer = *new HostBuffer;
  return buffer;
}

bool Holds(Bytes buffer, const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(buffer.data()) <
         buffer.size();
}

// Null if one is lent already, or there is no memory.
void* LendBuffer(size_t bytes) {
  HostBuffer& buffer = TheHostBuffer();
  const std::scoped_lock lock(buffer.mutex);
  if (!buffer.lent.empty()) return nullptr;
  const Bytes kept = std::exchange(buffer.kept, {});
  void* start = kept.empty() ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                             : mremap(kept.data(), kept.size(), bytes, MREMAP_MAYMOVE);
  if (start == MAP_FAILED) {
    if (!kept.empty()) munmap(kept.data(), kept.size());
    return nullptr;
  }
  madvise(start, bytes, MADV_HUGEPAGE);
  // A child cannot use it, and would make each later write copy a page.
  madvise(start, bytes, MADV_DONTFORK);
  buffer.lent = {static_cast<std::byte*>(start), bytes};
  buffer.pool.emplace(buffer.threads - 1, buffer.lent.subspan(std::min(kept.size(), bytes)));
  return start;
}

void* MapForCheckpoint(void* address, size_t bytes, int protection, int flags, int file,
                       off_t offset) {
  if (bytes >= kMinBufferBytes)
    Log(std::format("The driver maps {} with the flags {:#x}.", FormatBytes(bytes), flags));
  const bool is_checkpoints =
      address == nullptr && bytes >= kMinBufferBytes && protection == (PROT_READ | PROT_WRITE) &&
      (flags & ~(MAP_TYPE | MAP_NORESERVE)) == (MAP_ANONYMOUS | MAP_POPULATE);
  void* lent = is_checkpoints && !IsForkedChild() ? LendBuffer(bytes) : nullptr;
  return lent != nullptr ? lent : mmap(address, bytes, protection, flags, file, offset);
}

int UnmapAfterCheckpoint(void* address, size_t bytes) {
  // Its copy of the mutex may be locked for good.
  if (IsForkedChild()) return munmap(address, bytes);
  HostBuffer& buffer = TheHostBuffer();
  const std::scoped_lock lock(buffer.mutex);
  if (!Holds(buffer.lent, address)) return munmap(address, bytes);
  buffer.pool.reset();
  const Bytes lent = std::exchange(buffer.lent, {});
  if (address != lent.data() || bytes != lent.size() || madvise(address, bytes, MADV_FREE) != 0)
    return munmap(address, bytes);
  buffer.kept = lent;
  return 0;
}

void* CopyForCheckpoint(void* to, const void* from, size_t bytes) {
  if (bytes >= kMinSharedCopyBytes) {
    HostBuffer& buffer = TheHostBuffer();
    const std::unique_lock lock(buffer.mutex, std::try_to_lock);
    // With just one end in the buffer, the two do not overlap.
    if (lock && Holds(buffer.lent, to) != Holds(buffer.lent, from)) {
      // The other end is the driver's staging area, which the GPU reads or writes next.
      buffer.pool->Copy(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes,
                        /*evict_source=*/Holds(buffer.lent, to));
      return to;
    }
  }
  return std::memmove(to, from, bytes);
}

struct ImportHook {
  const char* name;
  void* hook;
  void* original = nullptr;
};

// munmap comes first, so that no buffer is lent whose return would be missed.
std::array<ImportHook, 5> checkpoint_hooks = {{
    {"munmap", reinterpret_cast<void*>(UnmapAfterCheckpoint)},
    {"memcpy", reinterpret_cast<void*>(CopyForCheckpoint)},
    {"memmove", reinterpret_cast<void*>(CopyForCheckpoint)},
    {"mmap", reinterpret_cast<void*>(MapForCheckpoint)},
    {"mmap64", reinterpret_cast<void*>(MapForCheckpoint)},
}};

}  // namespace

void PrepareFastCheckpoints(const ImportTable& imports) {
  for (ImportHook& each : checkpoint_hooks) each.original = imports.Target(each.name);
}

Cleanup SpeedUpCheckpoints() {
  HostBuffer& buffer = TheHostBuffer();
  {
    const std::scoped_lock lock(buffer.mutex);
    buffer.threads = std::clamp(UsableCpus(), 1U, kMaxCopyThreads);
  }
  for (const auto& [name, hook, original] : checkpoint_hooks) {
    if (original != nullptr && !HookedDriver().Rebind(name, hook)) break;
  }
  return Cleanup([&buffer] {
    const std::scoped_lock lock(buffer.mutex);
    // A buffer that is still lent is now the driver's to unmap.
    buffer.pool.reset();
    buffer.lent = {};
    for (const auto& [name, hook, original] : checkpoint_hooks) {
      if (original != nullptr) HookedDriver().Rebind(name, original);
    }
  });
}

}  // namespace gpukeeper::agent
