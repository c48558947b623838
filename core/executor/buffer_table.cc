#include "core/executor/buffer_table.h"

#include <cstring>
#include <ranges>

namespace gpukeeper {
namespace {

// Managed memory is copied by the CPU: that can move pages to the host, but never fills the GPU.
void* HostAddress(cuda::DeviceBytes managed) { return reinterpret_cast<void*>(managed.address()); }

}  // namespace

Result<BufferInfo> BufferTable::Create(const std::string& id, const BufferSpec& spec) {
  if (const auto found = buffers_.find(id); found != buffers_.end()) {
    if (found->second.requested == spec) return Get(id);
    return Fail(
        Reason::kAlreadyExists,
        "The buffer {} exists with another size, kind or pool. Pick another id, or delete it.",
        Quoted(id));
  }
  if (buffers_.size() >= kMaxBuffersPerContext) {
    return Fail(Reason::kQuotaExceeded, "A context can have {} buffers. Delete one first.",
                kMaxBuffersPerContext);
  }
  GK_ASSIGN(Entry entry, Allocate(spec));
  buffers_.emplace(id, std::move(entry));
  Result<BufferInfo> info = Get(id);
  if (!info) buffers_.erase(id);
  return info;
}

Result<BufferInfo> BufferTable::Get(const std::string& id, ByteRange range) const {
  GK_ASSIGN(const Part part, Find(id, range));
  BufferInfo info{id, *part.spec};
  if (part.managed()) {
    GK_ASSIGN(info.advice, ReadAdvice(part.bytes));
  }
  return info;
}

Result<std::vector<BufferInfo>> BufferTable::List() const {
  std::vector<BufferInfo> buffers;
  for (const std::string& id : buffers_ | std::views::keys) {
    GK_ASSIGN(buffers.emplace_back(), Get(id));
  }
  return buffers;
}

Result<std::vector<uint8_t>> BufferTable::Read(const std::string& id, ByteRange range) const {
  GK_ASSIGN(const Part part, FindForTransfer(id, range));
  std::vector<uint8_t> data(part.bytes.size());
  if (!part.managed()) GK_TRY(stream_.CopyToHost(data, part.bytes.As<uint8_t>()));
  GK_TRY(stream_.Synchronize());
  if (part.managed()) std::memcpy(data.data(), HostAddress(part.bytes), data.size());
  return data;
}

Result<> BufferTable::Write(const std::string& id, uint64_t offset,
                            std::span<const uint8_t> data) const {
  GK_ASSIGN(const Part part, FindForTransfer(id, {offset, data.size()}));
  if (!part.managed()) GK_TRY(stream_.CopyToDevice(part.bytes.As<uint8_t>(), data));
  GK_TRY(stream_.Synchronize());
  if (part.managed()) std::memcpy(HostAddress(part.bytes), data.data(), data.size());
  return {};
}

Result<BufferInfo> BufferTable::Advise(const std::string& id, ByteRange range, cuda::Advice advice,
                                       const std::string& location) const {
  GK_ASSIGN(const Part part, FindManaged(id, range));
  std::optional<cuda::Location> where;
  if (!location.empty()) {
    GK_ASSIGN(where, ParseLocation(location));
  }
  GK_TRY(cuda::Advise(stream_.context(), part.bytes, advice, where));
  return Get(id, range);
}

Result<BufferInfo> BufferTable::Prefetch(const std::string& id, ByteRange range,
                                         const std::string& location) const {
  GK_ASSIGN(const Part part, FindManaged(id, range));
  GK_ASSIGN(const cuda::Location where, ParseLocation(location));
  GK_TRY(cuda::Prefetch(stream_, part.bytes, where));
  GK_TRY(stream_.Synchronize());
  return Get(id, range);
}

Result<> BufferTable::Delete(const std::string& id) {
  GK_TRY(Find(id, {}));
  buffers_.erase(id);
  // A pool can give back only what it has seen freed. The buffer is gone even if this fails.
  const Result<> seen = stream_.Synchronize();
  return !seen && seen.error().reason == Reason::kContextFailed ? seen : Result<>();
}

Result<BufferTable::Entry> BufferTable::Allocate(const BufferSpec& spec) const {
  BufferSpec actual = spec;
  const auto entry = [&](cuda::Buffer buffer) { return Entry{std::move(buffer), spec, actual}; };
  switch (spec.kind) {
    case BufferKind::kPlain:
      return cuda::AllocatePlain(stream_.context(), spec.size_bytes).transform(entry);
    case BufferKind::kManaged:
      return cuda::AllocateManaged(stream_.context(), spec.size_bytes).transform(entry);
    case BufferKind::kPool: {
      GK_ASSIGN(const PoolTable::Named named, pools_->Find(spec.pool));
      actual.pool = named.id;
      GK_TRY(CheckPoolCanSupply(named.id, spec.size_bytes));
      return cuda::AllocateFromPool(named.pool, stream_, spec.size_bytes).transform(entry);
    }
  }
  return Fail(Reason::kUnsupported, "There is no buffer kind {}.", std::to_underlying(spec.kind));
}

// A pool that tries to grow past what is free may take all of it before it gives up.
Result<> BufferTable::CheckPoolCanSupply(const std::string& id, uint64_t bytes) const {
  GK_ASSIGN(const cuda::MemoryInfo memory, stream_.context().Memory());
  GK_ASSIGN(const PoolInfo pool, pools_->Get(id));
  const uint64_t cached = SaturatingSubtract(pool.usage.reserved_bytes, pool.usage.used_bytes);
  if (bytes <= memory.free_bytes + cached) return {};
  return Fail(
      Reason::kOutOfMemory,
      "The GPU has {} free and the pool {} cached, not {}. Ask for less, or free some memory.",
      FormatBytes(memory.free_bytes), FormatBytes(cached), FormatBytes(bytes));
}

Result<BufferTable::Part> BufferTable::Find(const std::string& id, ByteRange range) const {
  const auto found = buffers_.find(id);
  if (found == buffers_.end()) {
    return Fail(Reason::kNotFound,
                "The context has no buffer {}. List its buffers to see those it has.", Quoted(id));
  }
  const Entry& entry = found->second;
  GK_ASSIGN(const uint64_t length, LengthWithin(range, entry.buffer.size()));
  GK_ASSIGN(const cuda::DeviceBytes bytes, entry.buffer.Subspan(range.offset, length));
  return Part{&entry.actual, bytes};
}

Result<BufferTable::Part> BufferTable::FindManaged(const std::string& id, ByteRange range) const {
  GK_ASSIGN(const Part part, Find(id, range));
  if (part.managed()) return part;
  return Fail(Reason::kNotManaged,
              "The buffer {} is not managed memory. Advice and prefetch need the kind MANAGED.",
              Quoted(id));
}

Result<BufferTable::Part> BufferTable::FindForTransfer(const std::string& id,
                                                       ByteRange range) const {
  GK_ASSIGN(const Part part, Find(id, range));
  GK_TRY(CheckTransferSize(part.bytes.size()));
  return part;
}

Result<AdviceInfo> BufferTable::ReadAdvice(cuda::DeviceBytes bytes) const {
  GK_ASSIGN(const cuda::RangeAdvice advice, cuda::ReadAdvice(stream_.context(), bytes));
  AdviceInfo info{.read_mostly = advice.read_mostly};
  GK_ASSIGN(info.preferred_location, NameLocation(advice.preferred_location));
  GK_ASSIGN(info.last_prefetch_location, NameLocation(advice.last_prefetch_location));
  for (const cuda::Location location : advice.accessed_by) {
    GK_ASSIGN(info.accessed_by.emplace_back(), NameLocation(location));
  }
  return info;
}

Result<cuda::Location> BufferTable::ParseLocation(const std::string& location) const {
  if (location == kHostLocation) return cuda::Location::Host();
  GK_ASSIGN(const cuda::Device* device, devices_->FindByUuid(location));
  return cuda::Location::OfDevice(device->ordinal());
}

Result<std::string> BufferTable::NameLocation(std::optional<cuda::Location> location) const {
  if (!location) return "";
  if (!location->ordinal()) return std::string(kHostLocation);
  GK_ASSIGN(cuda::DeviceProperties device,
            devices_->Get(*location->ordinal()).and_then(&cuda::Device::Properties));
  return std::move(device.uuid);
}

}  // namespace gpukeeper
