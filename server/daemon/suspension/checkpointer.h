#ifndef GPUKEEPER_SERVER_DAEMON_SUSPENSION_CHECKPOINTER_H_
#define GPUKEEPER_SERVER_DAEMON_SUSPENSION_CHECKPOINTER_H_

#include <chrono>
#include <memory>

#include "core/cuda/checkpoint_state.h"
#include "server/daemon/suspension/facilities.h"

namespace gpukeeper {

// The driver's checkpoint calls on one process. They can hang, so a disposable worker makes them.
class Checkpointer {
 public:
  // The chart's and the unit's grace periods cover one of each.
  static constexpr std::chrono::seconds kLongestMove{240};
  static constexpr std::chrono::seconds kLongestQuestion{30};

  Checkpointer(const Facilities& node, ProcessKey process) : node_(&node), process_(process) {}
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  ~Checkpointer();

  // Returns the state after the step. Fails with kNotFound if the process has ended.
  Async<cuda::CheckpointState> Take(cuda::CheckpointStep step,
                                    std::chrono::milliseconds lock_timeout = {});

 private:
  const Facilities* node_;
  ProcessKey process_;
  std::shared_ptr<Worker> worker_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_SUSPENSION_CHECKPOINTER_H_
