#include "core/executor/resources.h"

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

}  // namespace gpukeeper
