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
    if (found->second.requested == spec) return view().Get(id);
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
  Result<BufferInfo> info = view().Get(id);
  if (!info) buffers_.erase(id);
  return info;
}

Result<std::vector<uint8_t>> BufferTable::Read(const std::string& id, ByteRange range) const {
  GK_ASSIGN(const LocatedBuffer part, FindForTransfer(id, range));
  std::vector<uint8_t> data(part.bytes.size());
  if (!part.managed()) GK_TRY(stream_.CopyToHost(data, part.bytes.As<uint8_t>()));
  GK_TRY(stream_.Synchronize());
  if (part.managed()) std::memcpy(data.data(), HostAddress(part.bytes), data.size());
  return data;
}

Result<> BufferTable::Write(const std::string& id, uint64_t offset,
                            std::span<const uint8_t> data) const {
  GK_ASSIGN(const LocatedBuffer part, FindForTransfer(id, {offset, data.size()}));
  if (!part.managed()) GK_TRY(stream_.CopyToDevice(part.bytes.As<uint8_t>(), data));
  GK_TRY(stream_.Synchronize());
  if (part.managed()) std::memcpy(HostAddress(part.bytes), data.data(), data.size());
  return {};
}

Result<> BufferTable::Delete(const std::string& id) {
  GK_TRY(Locate(id));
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
  const uint64_t cached = pool.usage.cached_bytes();
  if (bytes <= memory.free_bytes + cached) return {};
  return Fail(
      Reason::kOutOfMemory,
      "The GPU has {} free and the pool {} cached, not {}. Ask for less, or free some memory.",
      FormatBytes(memory.free_bytes), FormatBytes(cached), FormatBytes(bytes));
}

Result<LocatedBuffer> BufferTable::Locate(const std::string& id) const {
  const auto found = buffers_.find(id);
  if (found == buffers_.end()) return FailWithNoBuffer(id);
  return LocatedBuffer{found->second.actual, cuda::DeviceBytes(found->second.buffer)};
}

Result<std::vector<std::string>> BufferTable::Ids() const {
  return buffers_ | std::views::keys | std::ranges::to<std::vector>();
}

Result<LocatedBuffer> BufferTable::FindForTransfer(const std::string& id, ByteRange range) const {
  GK_ASSIGN(const LocatedBuffer whole, Locate(id));
  GK_ASSIGN(LocatedBuffer part, whole.Part(range));
  GK_TRY(CheckTransferSize(part.bytes.size()));
  return part;
}

}  // namespace gpukeeper
