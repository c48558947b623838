#ifndef GPUKEEPER_SERVER_AGENT_WORKLOAD_EXECUTOR_H_
#define GPUKEEPER_SERVER_AGENT_WORKLOAD_EXECUTOR_H_

#include <map>
#include <memory>
#include <optional>

#include "common/permissions.h"
#include "core/executor/dispatch.h"
#include "server/agent/reclaimer.h"
#include "server/agent/suspension.h"
#include "server/agent/workload_buffers.h"

namespace gpukeeper::agent {

// Runs the daemon's calls on a workload's primary contexts, and refuses those that could harm it.
// It loads the driver on first use, and keeps no share in a context between calls. For one thread.
class WorkloadExecutor {
 public:
  explicit WorkloadExecutor(Permissions permissions) { set_permissions(std::move(permissions)); }

  void set_permissions(Permissions permissions);
  Answer Run(const wire::RequestT& request);
  // For a request whose answer never reached the daemon, which therefore took no further step.
  void Undo(const wire::RequestT& request);
  void EndSuspensionIfSealed() { suspension_.EndIfSealed(); }

 private:
  Result<> LoadDriver();
  Result<> CheckAllowed(const wire::CallUnion& any) const;
  // Those with an active primary context: the one with this UUID, or all if it is empty.
  Result<std::vector<ActiveDevice>> FindActive(const std::string& uuid) const;
  Result<WorkloadInfo> Describe() const;
  Result<> PrepareSuspend(const std::string& gpu, const wire::PrepareSuspendT& call);
  Answer RunOn(const cuda::Device& device, const wire::CallUnion& any);

  Permissions permissions_;
  std::unique_ptr<cuda::Driver> driver_;
  std::optional<cuda::Devices> devices_;
  // By ordinal.
  std::map<int, WorkloadBuffers> buffers_;
  WorkloadInfo last_description_;
  Reclaimer reclaimer_;
  Suspension suspension_;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_WORKLOAD_EXECUTOR_H_
