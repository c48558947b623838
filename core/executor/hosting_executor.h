#ifndef GPUKEEPER_CORE_EXECUTOR_HOSTING_EXECUTOR_H_
#define GPUKEEPER_CORE_EXECUTOR_HOSTING_EXECUTOR_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/cuda/device.h"
#include "core/cuda/stream.h"
#include "core/executor/buffer_table.h"
#include "core/executor/dispatch.h"
#include "core/executor/pool_table.h"
#include "core/executor/resources.h"

namespace gpukeeper {

// A primary context, with the pools and buffers that calls can name.
struct OpenContext {
  OpenContext(const cuda::Devices& devices, const cuda::Device& device, cuda::Stream own_stream)
      : stream(std::move(own_stream)), pools(device), buffers(devices, pools, stream) {}

  cuda::Stream stream;
  PoolTable pools;
  BufferTable buffers;
};

// Runs the daemon's calls on contexts of its own. It loads the driver on first use. For one thread.
class HostingExecutor {
 public:
  Answer Run(const wire::RequestT& request);

 private:
  // Leaves out a device that cannot be read, unless none can. Makes no context.
  Result<std::vector<cuda::DeviceProperties>> ReadProperties();
  // Prepares the device, as cuda::PrepareDevice does, and opens its context.
  Result<ContextInfo> Prepare(const std::string& uuid);
  // Sends the descriptor to the daemon, and keeps no copy.
  Result<> Hold(const std::string& uuid, uint64_t bytes);
  static Result<cuda::CheckpointState> Checkpoint(const wire::CheckpointT& call);
  Result<> LoadDriver();

  std::unique_ptr<cuda::Driver> driver_;
  std::optional<cuda::Devices> devices_;
  // By GPU UUID.
  std::map<std::string, OpenContext> contexts_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_CORE_EXECUTOR_HOSTING_EXECUTOR_H_
