#ifndef GPUKEEPER_CORE_EXECUTOR_BUFFERS_H_
#define GPUKEEPER_CORE_EXECUTOR_BUFFERS_H_

#include <string>
#include <vector>

#include "core/cuda/advice.h"
#include "core/cuda/device.h"
#include "core/executor/resources.h"

namespace gpukeeper {

struct LocatedBuffer {
  // Narrows `bytes` to a range of the buffer.
  Result<LocatedBuffer> Part(ByteRange range) const;
  bool managed() const { return spec.kind == BufferKind::kManaged; }

  BufferSpec spec;
  cuda::DeviceBytes bytes;
};

// Knows where a context's buffers lie.
class BufferSource {
 public:
  virtual ~BufferSource() = default;

  // Fails with kNotFound, as FailWithNoBuffer does.
  virtual Result<LocatedBuffer> Locate(const std::string& id) const = 0;
  virtual Result<std::vector<std::string>> Ids() const = 0;
};

std::unexpected<Error> FailWithNoBuffer(const std::string& id);

// The calls that leave a buffer's contents alone, and so suit a workload's buffers too. Each has
// finished on the GPU when it returns.
class Buffers {
 public:
  Buffers(const cuda::Devices& devices, cuda::ContextRef context, const BufferSource& source)
      : devices_(&devices), context_(context), source_(&source) {}

  const cuda::ContextRef& context() const { return context_; }

  // `range` selects whose advice is reported.
  Result<BufferInfo> Get(const std::string& id, ByteRange range = {}) const;
  Result<std::vector<BufferInfo>> List() const;
  Result<BufferInfo> Advise(const std::string& id, ByteRange range, cuda::Advice advice,
                            const std::string& location) const;
  Result<BufferInfo> Prefetch(const std::string& id, ByteRange range,
                              const std::string& location) const;

 private:
  Result<cuda::DeviceBytes> FindManaged(const std::string& id, ByteRange range) const;
  // A failure becomes kNotFound if the buffer's owner has freed it meanwhile.
  template <typename T>
  Result<T> UnlessFreed(const std::string& id, Result<T> result) const;
  Result<AdviceInfo> ReadAdvice(cuda::DeviceBytes bytes) const;
  Result<cuda::Location> ParseLocation(const std::string& location) const;
  Result<std::string> NameLocation(std::optional<cuda::Location> location) const;

  const cuda::Devices* devices_;
  cuda::ContextRef context_;
  const BufferSource* source_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_BUFFERS_H_
