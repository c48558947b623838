#include "core/cuda/advice.h"

namespace gpukeeper::cuda {
namespace {

CUmemLocation ToDriver(Location location) {
  CUmemLocation out{};
  out.type = location.ordinal() ? CU_MEM_LOCATION_TYPE_DEVICE : CU_MEM_LOCATION_TYPE_HOST;
  out.id = location.ordinal().value_or(0);
  return out;
}

std::optional<Location> FromDriver(int id) {
  if (id == CU_DEVICE_CPU) return Location::Host();
  if (id < 0) return std::nullopt;
  return Location::OfDevice(id);
}

// The driver has one code for every way in which a range can be wrong.
Result<> Explained(Result<> result) {
  if (!result && result.error().reason == Reason::kInvalidArgument) {
    result.error().message +=
        " The range must be managed memory and not empty, and the location must exist.";
  }
  return result;
}

}  // namespace

Result<> Advise(const ContextRef& context, DeviceBytes range, Advice advice,
                std::optional<Location> location) {
  if (!NeedsLocation(advice)) {
    location = Location::Host();  // The driver ignores it, but wants a valid one.
  } else if (!location) {
    return Fail(Reason::kInvalidArgument, "This advice needs a location: the host or a device.");
  }
  return Explained(context.Call("advise the range", &Api::MemAdvise, range.address(), range.size(),
                                static_cast<CUmem_advise>(advice), ToDriver(*location)));
}

Result<> Prefetch(const StreamRef& stream, DeviceBytes range, Location destination) {
  return Explained(stream.context().Call("prefetch the range", &Api::MemPrefetchAsync,
                                         range.address(), range.size(), ToDriver(destination), 0,
                                         stream.handle()));
}

Result<RangeAdvice> ReadAdvice(const ContextRef& context, DeviceBytes range) {
  const auto read = [&](CUmem_range_attribute attribute, size_t count) -> Result<std::vector<int>> {
    std::vector<int> values(count);
    GK_TRY(
        Explained(context.Call("read the range's advice", &Api::MemRangeGetAttribute, values.data(),
                               count * sizeof(int), attribute, range.address(), range.size())));
    return values;
  };
  int device_count = 0;
  GK_TRY(context.driver().Call("count the devices", &Api::DeviceGetCount, &device_count));
  GK_ASSIGN(const auto read_mostly, read(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 1));
  GK_ASSIGN(const auto preferred, read(CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, 1));
  GK_ASSIGN(const auto prefetched, read(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, 1));
  GK_ASSIGN(const auto accessors, read(CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, device_count + 1));

  RangeAdvice advice{.read_mostly = read_mostly[0] != 0,
                     .preferred_location = FromDriver(preferred[0]),
                     .last_prefetch_location = FromDriver(prefetched[0])};
  for (const int id : accessors) {
    if (const auto location = FromDriver(id)) advice.accessed_by.push_back(*location);
  }
  return advice;
}

}  // namespace gpukeeper::cuda
