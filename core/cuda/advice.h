#ifndef GPUKEEPER_CORE_CUDA_ADVICE_H_
#define GPUKEEPER_CORE_CUDA_ADVICE_H_

#include <optional>
#include <vector>

#include "core/cuda/advice_kind.h"
#include "core/cuda/device_span.h"
#include "core/cuda/stream.h"

namespace gpukeeper::cuda {

// Advice and prefetch act on whole pages of this size.
inline constexpr size_t kAdvicePageBytes = 4096;

// The host or a device.
class Location {
 public:
  static constexpr Location Host() { return Location(std::nullopt); }
  static constexpr Location OfDevice(int ordinal) { return Location(ordinal); }

  // Empty for the host.
  constexpr std::optional<int> ordinal() const { return ordinal_; }
  bool operator==(const Location&) const = default;

 private:
  explicit constexpr Location(std::optional<int> ordinal) : ordinal_(ordinal) {}

  std::optional<int> ordinal_;
};

// What holds for every page of a range.
struct RangeAdvice {
  bool read_mostly = false;
  std::optional<Location> preferred_location;
  std::vector<Location> accessed_by;
  std::optional<Location> last_prefetch_location;

  bool operator==(const RangeAdvice&) const = default;
};

// Each `range` lies in one managed allocation, which may be the caller's own.
Result<> Advise(const ContextRef& context, DeviceBytes range, Advice advice,
                std::optional<Location> location = std::nullopt);
Result<> Prefetch(const StreamRef& stream, DeviceBytes range, Location destination);
Result<RangeAdvice> ReadAdvice(const ContextRef& context, DeviceBytes range);

}  // namespace gpukeeper::cuda

#endif  // GPUKEEPER_CORE_CUDA_ADVICE_H_
