#include <thread>

#include "simulator/node/node.h"

namespace gpukeeper::sim {

ProcessState* Node::FindProcess(int pid) const {
  for (int slot = 0; slot < kMaxProcesses && state_->processes[slot].pid != 0; ++slot) {
    if (IsLive(slot) && PidOf(slot) == pid) return &state_->processes[slot];
  }
  return nullptr;
}

bool Node::AwaitUnlocked() const {
  const std::atomic<Phase>& phase = state_->processes.at(*slot_).phase;
  while (phase == Phase::kLocked || phase == Phase::kCheckpointed)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return phase == Phase::kRunning;
}

}  // namespace gpukeeper::sim
