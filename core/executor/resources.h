#ifndef GPUKEEPER_CORE_EXECUTOR_RESOURCES_H_
#define GPUKEEPER_CORE_EXECUTOR_RESOURCES_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/permissions.h"
#include "core/base/bytes.h"
#include "core/cuda/pool_settings.h"
#include "core/cuda/properties.h"

namespace gpukeeper {

inline constexpr size_t kMaxCreatedPoolsPerContext = 32;
inline constexpr size_t kMaxBuffersPerContext = 1024;
// A workload may have more buffers than a hosted context.
inline constexpr size_t kMaxListedBuffers = 4096;
inline constexpr uint64_t kMaxTransferBytes = kMiB;

inline constexpr std::string_view kDefaultPool = "default";
// Stands for whichever pool is current.
inline constexpr std::string_view kCurrentPool = "current";

inline constexpr size_t kMaxIdLength = 63;
// A workload's context has an id that begins with this.
inline constexpr std::string_view kWorkloadIdStart = "pid-";

// Letters, digits, '-', '_' and '.', the first a letter or digit.
bool IsWellFormedId(std::string_view id);
bool IsReservedId(std::string_view id);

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
std::unexpected<Error> FailWithNotManaged(std::string_view buffer);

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

// What an agent can tell without disturbing its workload.
struct WorkloadContext {
  cuda::DeviceProperties device;
  // In the default pool and the registered ones.
  uint64_t cached_bytes = 0;
};
// What an agent's barrier has seen of its workload's CUDA calls.
struct CudaActivity {
  // Absent if the barrier is not in place.
  std::optional<std::chrono::steady_clock::time_point> last_call;
};
struct WorkloadInfo {
  std::vector<WorkloadContext> contexts;
  // Whether it may have caches that only a dry run shows.
  bool has_unseen_caches = false;
  CudaActivity activity;
};

// What one allocator gave back on one GPU, or in a dry run could at most.
struct Release {
  // The numbers cross the wire: append, never renumber.
  enum class Source : uint8_t { kPool, kPyTorch, kCuPy, kCallback, kPython };

  // Empty, like the id, if the note is about several.
  std::string gpu;
  Source source = Source::kPool;
  // Of a pool or a callback.
  std::string id;
  uint64_t cached_bytes = 0;
  uint64_t released_bytes = 0;
  // Why it gave back less than it had.
  std::string note;
};

struct ProbeTimes {
  std::chrono::nanoseconds copy_to_device{};
  std::chrono::nanoseconds kernel{};
  std::chrono::nanoseconds copy_to_host{};
};

// Fails with kNotAllowedByWorkload unless it is granted.
Result<> Require(const Permissions& permissions, Permission permission);
// For what no workload can allow.
std::unexpected<Error> FailWithWorkloadsOwn();

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_RESOURCES_H_
