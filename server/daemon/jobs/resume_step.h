#ifndef GPUKEEPER_SERVER_DAEMON_JOBS_RESUME_STEP_H_
#define GPUKEEPER_SERVER_DAEMON_JOBS_RESUME_STEP_H_

#include <string>

#include "server/daemon/gpu/sampler.h"
#include "server/daemon/jobs/recovery.h"
#include "server/daemon/jobs/suspend_step.h"
#include "server/daemon/jobs/suspension_table.h"
#include "server/daemon/runtime/gpu_locks.h"

namespace gpukeeper {

// Decides whether a suspended process may have its memory back. Admission implements it.
class ResumeAdmission {
 public:
  virtual ~ResumeAdmission() = default;
  // Fails, with the shortage if that is why, unless the process fits. Returns the GPU's free bytes.
  virtual Async<uint64_t> CheckRoomToResume(SuspensionRecord suspension) = 0;
  // Holds the process's memory, as far as it can, and gives the hold to its agent. It ends with the
  // result. The caller has the GPU's lock. Fails with kOutOfMemory if the room has gone.
  virtual Async<Cleanup> HoldForRestore(SuspensionRecord suspension) = 0;
  // Whoever grants a lease or restores a process holds the GPU's lock from the reading until the
  // memory is taken, so that nobody else counts on the same bytes.
  virtual GpuLocks& locks() = 0;
};

// Whether a sample from after `since` shows memory of the process on its GPU.
bool IsOnItsGpu(const Sampler& sampler, const SuspensionRecord& suspension,
                Clock::time_point since);

// Moves a SUSPENDED process's memory back to its GPU.
class ResumeStep {
 public:
  ResumeStep(Records& records, const Sampler& sampler, Launcher& launcher, ProcReader& proc,
             SuspensionTable& table, Recovery& recovery, ResumeAdmission& admission)
      : records_(&records),
        sampler_(&sampler),
        launcher_(&launcher),
        proc_(&proc),
        table_(&table),
        recovery_(&recovery),
        admission_(&admission) {}

  // Fails unless it could be resumed now.
  Async<> Check(ProcessKey process);
  // If it fails and leaves the process RESUMING, only the driver knows the process's state.
  Async<> Run(ProcessKey process, CheckWanted check_wanted);

 private:
  Result<SuspensionRecord> RecordOf(const ProcessKey& process) const;
  Async<uint64_t> CheckRoom(ProcessKey process);
  Async<> CheckRoomStays(SuspensionRecord suspension);
  void SetState(const ProcessKey& process, SuspensionRecord::State state,
                std::optional<Error> error);

  Records* records_;
  const Sampler* sampler_;
  Launcher* launcher_;
  ProcReader* proc_;
  SuspensionTable* table_;
  Recovery* recovery_;
  ResumeAdmission* admission_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_JOBS_RESUME_STEP_H_
