#include "simulator/cuda/checkpoint_thread.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "simulator/cuda/device_memory.h"

namespace gpukeeper::sim {
namespace {

[[noreturn]] void TakeSteps(ProcessState& self) {
  // The agent knows the driver's threads by such a name.
  pthread_setname_np(pthread_self(), "cuda00001400006");
  while (true) {
    const CheckpointStep step = self.step;
    if (step == CheckpointStep::kNone) {
      // Not std::atomic's wait, which other processes cannot wake.
      syscall(SYS_futex, &self.step, FUTEX_WAIT, step, nullptr);
      continue;
    }
    if (step != CheckpointStep::kCheckpoint) {
      self.phase = ReallocateDeviceMemory() ? Phase::kLocked : Phase::kFailed;
    } else if (OpenChannelsToCopy()) {
      self.phase = Phase::kCheckpointed;
      FreeAllDeviceMemory();
    }
    self.step = CheckpointStep::kNone;
  }
}

}  // namespace

void StartCheckpointThread(ProcessState& self) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(TakeSteps, std::ref(self)).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void RequestStep(ProcessState& target, CheckpointStep step) {
  target.step = step;
  syscall(SYS_futex, &target.step, FUTEX_WAKE, 1);
}

}  // namespace gpukeeper::sim
