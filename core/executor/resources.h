#ifndef GPUKEEPER_CORE_EXECUTOR_RESOURCES_H_
#define GPUKEEPER_CORE_EXECUTOR_RESOURCES_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/bytes.h"
#include "core/cuda/pool_settings.h"
#include "core/cuda/properties.h"

namespace gpukeeper {

inline constexpr size_t kMaxCreatedPoolsPerContext = 32;
inline constexpr size_t kMaxBuffersPerContext = 1024;
inline constexpr uint64_t kMaxTransferBytes = kMiB;

inline constexpr std::string_view kDefaultPool = "default";
// Stands for whichever pool is current.
inline constexpr std::string_view kCurrentPool = "current";

// A location is this, or a GPU's UUID. Empty is none.
inline constexpr std::string_view kHostLocation = "host";

struct ContextInfo {
  unsigned api_version = 0;
  cuda::DeviceProperties device;
};

struct PoolInfo {
  std::string id;
  bool current = false;
  // As asked for when it was created. 0 is no maximum.
  uint64_t max_size_bytes = 0;
  cuda::PoolSettings settings;
  cuda::PoolUsage usage;
};

struct TrimResult {
  uint64_t released_bytes = 0;
  PoolInfo pool;
};

// The numbers cross the wire: append, never renumber.
enum class BufferKind : uint8_t { kPlain, kPool, kManaged };

struct BufferSpec {
  BufferKind kind = BufferKind::kPlain;
  uint64_t size_bytes = 0;
  // For kPool.
  std::string pool;

  bool operator==(const BufferSpec&) const = default;
};

// A part of a buffer. With no length, it runs to the end.
struct ByteRange {
  uint64_t offset = 0;
  std::optional<uint64_t> length;
};

// The length of `range` in a buffer of `size` bytes. Fails if it is empty or passes the end.
Result<uint64_t> LengthWithin(ByteRange range, uint64_t size);
Result<> CheckTransferSize(uint64_t bytes);

// What holds for every page of a managed range.
struct AdviceInfo {
  bool read_mostly = false;
  std::string preferred_location;
  std::vector<std::string> accessed_by;
  std::string last_prefetch_location;
};

struct BufferInfo {
  std::string id;
  BufferSpec spec;
  std::optional<AdviceInfo> advice;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_RESOURCES_H_
