#include "server/agent/suspension.h"

#include <optional>
#include <utility>

#include "common/units.h"
#include "core/base/bytes.h"
#include "core/cuda/allocation.h"
#include "core/executor/cgroup_limits.h"
#include "server/agent/hooks/barrier.h"
#include "server/agent/hooks/fast_checkpoint.h"
#include "server/agent/hooks/gate.h"
#include "server/agent/ranks.h"

namespace gpukeeper::agent {

Result<> CheckSuspendable(const cuda::Driver& driver, uint64_t bytes) {
  GK_TRY(CheckHasNoPeers());
  GK_TRY(ProveBarrier(driver));
  GK_TRY(CheckSharesNoMemory());
  GK_ASSIGN(const auto managed, cuda::ListManagedAllocations(driver));
  if (!managed.empty()) {
    return Fail(Reason::kNotSuspendable,
                "The process has managed memory, which the driver cannot suspend.");
  }
  // For what else it allocates meanwhile: at its limit, the kernel would kill it.
  constexpr uint64_t kHeadroom = 256 * kMiB;
  const uint64_t needed = SaturatingAdd(bytes, kHeadroom);
  if (const std::optional<uint64_t> room = CgroupMemoryRoom(); room && *room < needed) {
    return Fail(Reason::kNotSuspendable,
                "Suspending the process takes {} of host memory, and its cgroup has room for {}. "
                "Raise its memory limit.",
                FormatBytes(needed), FormatBytes(*room));
  }
  return {};
}

Result<> Suspension::Prepare(const cuda::Driver& driver, const SuspensionMark& mark,
                             std::chrono::milliseconds timeout) {
  const Result<> prepared = [&]() -> Result<> {
    GK_TRY(CheckSuspendable(driver, mark.bytes));
    // The mark comes first, so that a closed barrier can always be found.
    GK_ASSIGN(mark_, MarkFile::Create(mark));
    if (!closed_barrier_) {
      GK_ASSIGN(closed_barrier_, CloseBarrier());
    }
    GK_TRY(AwaitCallsUnderWay(timeout));
    OnSuspensionBegun();
    // Until now, the process could still share memory or allocate managed memory.
    GK_TRY(CheckSuspendable(driver, mark.bytes));
    if (!fast_checkpoints_) fast_checkpoints_ = SpeedUpCheckpoints();
    return {};
  }();
  if (!prepared) End();
  return prepared;
}

void Suspension::End() {
  fast_checkpoints_.reset();
  if (closed_barrier_) OnSuspensionEnded();
  closed_barrier_.reset();
  mark_.reset();
}

void Suspension::EndIfSealed() {
  if (mark_ && mark_->IsSealed()) End();
}

}  // namespace gpukeeper::agent
