#ifndef GPUKEEPER_SERVER_AGENT_WORKLOAD_BUFFERS_H_
#define GPUKEEPER_SERVER_AGENT_WORKLOAD_BUFFERS_H_

#include <map>
#include <string>

#include "core/cuda/allocation.h"
#include "core/executor/buffers.h"
#include "server/agent/registry.h"

namespace gpukeeper::agent {

// A workload's buffers on one device: the ranges that it has named, and its managed allocations.
class WorkloadBuffers final : public BufferSource {
 public:
  explicit WorkloadBuffers(const cuda::Device& device) : device_(&device) {}

  Result<LocatedBuffer> Locate(const std::string& id) const override;
  Result<std::vector<std::string>> Ids() const override;

 private:
  Result<> Search() const;
  Result<LocatedBuffer> LocateNamed(const std::string& id) const;

  const cuda::Device* device_;
  // What the last search found, by id. It spares most calls a search of their own.
  mutable std::map<std::string, cuda::Allocation> found_;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_WORKLOAD_BUFFERS_H_
