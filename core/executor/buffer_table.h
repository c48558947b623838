#ifndef GPUKEEPER_CORE_EXECUTOR_BUFFER_TABLE_H_
#define GPUKEEPER_CORE_EXECUTOR_BUFFER_TABLE_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/cuda/advice.h"
#include "core/cuda/buffer.h"
#include "core/executor/pool_table.h"
#include "core/executor/resources.h"

namespace gpukeeper {

// A context's buffers by id. Each call has finished on the GPU when it returns.
class BufferTable {
 public:
  BufferTable(const cuda::Devices& devices, const PoolTable& pools, cuda::StreamRef stream)
      : devices_(&devices), pools_(&pools), stream_(stream) {}

  // A repeat with the same spec changes nothing.
  Result<BufferInfo> Create(const std::string& id, const BufferSpec& spec);
  // `range` selects whose advice is reported.
  Result<BufferInfo> Get(const std::string& id, ByteRange range = {}) const;
  Result<std::vector<BufferInfo>> List() const;
  Result<std::vector<uint8_t>> Read(const std::string& id, ByteRange range) const;
  Result<> Write(const std::string& id, uint64_t offset, std::span<const uint8_t> data) const;
  Result<BufferInfo> Advise(const std::string& id, ByteRange range, cuda::Advice advice,
                            const std::string& location) const;
  Result<BufferInfo> Prefetch(const std::string& id, ByteRange range,
                              const std::string& location) const;
  Result<> Delete(const std::string& id);

 private:
  struct Entry {
    cuda::Buffer buffer;
    BufferSpec requested;
    // With the pool's own id in place of kCurrentPool.
    BufferSpec actual;
  };
  struct Part {
    const BufferSpec* spec;
    cuda::DeviceBytes bytes;

    bool managed() const { return spec->kind == BufferKind::kManaged; }
  };

  Result<Entry> Allocate(const BufferSpec& spec) const;
  Result<> CheckPoolCanSupply(const std::string& id, uint64_t bytes) const;
  Result<Part> Find(const std::string& id, ByteRange range) const;
  Result<Part> FindManaged(const std::string& id, ByteRange range) const;
  Result<Part> FindForTransfer(const std::string& id, ByteRange range) const;
  Result<AdviceInfo> ReadAdvice(cuda::DeviceBytes bytes) const;
  Result<cuda::Location> ParseLocation(const std::string& location) const;
  Result<std::string> NameLocation(std::optional<cuda::Location> location) const;

  const cuda::Devices* devices_;
  const PoolTable* pools_;
  cuda::StreamRef stream_;
  std::map<std::string, Entry> buffers_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_BUFFER_TABLE_H_
