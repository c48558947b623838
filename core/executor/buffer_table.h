#ifndef GPUKEEPER_CORE_EXECUTOR_BUFFER_TABLE_H_
#define GPUKEEPER_CORE_EXECUTOR_BUFFER_TABLE_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/cuda/buffer.h"
#include "core/executor/buffers.h"
#include "core/executor/pool_table.h"
#include "core/executor/resources.h"

namespace gpukeeper {

// A hosted context's buffers by id. Each call has finished on the GPU when it returns.
class BufferTable final : public BufferSource {
 public:
  BufferTable(const cuda::Devices& devices, const PoolTable& pools, cuda::StreamRef stream)
      : devices_(&devices), pools_(&pools), stream_(stream) {}

  // A repeat with the same spec changes nothing.
  Result<BufferInfo> Create(const std::string& id, const BufferSpec& spec);
  Result<std::vector<uint8_t>> Read(const std::string& id, ByteRange range) const;
  Result<> Write(const std::string& id, uint64_t offset, std::span<const uint8_t> data) const;
  Result<> Delete(const std::string& id);

  Buffers view() const { return {*devices_, stream_.context(), *this}; }
  Result<LocatedBuffer> Locate(const std::string& id) const override;
  Result<std::vector<std::string>> Ids() const override;

 private:
  struct Entry {
    cuda::Buffer buffer;
    BufferSpec requested;
    // With the pool's own id in place of kCurrentPool.
    BufferSpec actual;
  };

  Result<Entry> Allocate(const BufferSpec& spec) const;
  Result<> CheckPoolCanSupply(const std::string& id, uint64_t bytes) const;
  Result<LocatedBuffer> FindForTransfer(const std::string& id, ByteRange range) const;

  const cuda::Devices* devices_;
  const PoolTable* pools_;
  cuda::StreamRef stream_;
  std::map<std::string, Entry> buffers_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_BUFFER_TABLE_H_
