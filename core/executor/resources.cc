#include "core/executor/resources.h"

#include <algorithm>

namespace gpukeeper {

Result<uint64_t> LengthWithin(ByteRange range, uint64_t size) {
  if (range.length == 0) {
    return Fail(Reason::kInvalidArgument, "The range is empty. Give at least one byte.");
  }
  if (range.offset >= size) {
    return Fail(Reason::kOutOfRange, "The offset {} is outside the buffer, which has {} bytes.",
                range.offset, size);
  }
  const uint64_t length = range.length.value_or(size - range.offset);
  if (length > size - range.offset) {
    return Fail(Reason::kOutOfRange,
                "{} bytes at offset {} pass the end of the buffer, which has {} bytes.", length,
                range.offset, size);
  }
  return length;
}

Result<> CheckTransferSize(uint64_t bytes) {
  if (bytes <= kMaxTransferBytes) return {};
  return Fail(Reason::kInvalidArgument,
              "One read or write carries at most {} bytes, not {}. Split it into ranges.",
              kMaxTransferBytes, bytes);
}

std::unexpected<Error> FailWithNotManaged(std::string_view buffer) {
  return Fail(Reason::kNotManaged,
              "The buffer {} is not managed memory. Advice and prefetch need the kind MANAGED.",
              Quoted(buffer));
}

bool IsWellFormedId(std::string_view id) {
  constexpr std::string_view kMarks = "-_.";
  const auto allowed = [&](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
           kMarks.contains(c);
  };
  return !id.empty() && id.size() <= kMaxIdLength && !kMarks.contains(id[0]) &&
         std::ranges::all_of(id, allowed);
}

bool IsReservedId(std::string_view id) {
  return id == kDefaultPool || id == kCurrentPool || id.starts_with(kWorkloadIdStart);
}

Result<> Require(const Permissions& permissions, Permission permission) {
  if (permissions.granted.contains(permission)) return {};
  return Fail(Reason::kNotAllowedByWorkload,
              "The workload has not allowed this. Start it with '{}' in GPUKEEPER_ALLOW.",
              kPermissionNames.at(std::to_underlying(permission)));
}

std::unexpected<Error> FailWithWorkloadsOwn() {
  return Fail(Reason::kNotAllowedByWorkload,
              "A workload's context, pools and buffers are its own: they are never created, reset, "
              "deleted, read or written. Use a hosted context.");
}

}  // namespace gpukeeper
