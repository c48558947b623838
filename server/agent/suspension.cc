#include "server/agent/suspension.h"

#include <sys/mman.h>
#include <unistd.h>

#include "common/units.h"
#include "core/base/bytes.h"
#include "core/cuda/allocation.h"
#include "core/executor/cgroup_memory.h"

namespace gpukeeper::agent {

Result<> CheckSuspendable(const cuda::Driver& driver, uint64_t bytes) {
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

Result<Cleanup> Wear(const SuspensionMark& mark) {
  const int file = memfd_create(mark.FileName().c_str(), MFD_CLOEXEC);
  if (file < 0) return FailWithErrno("mark the process as suspended");
  const Cleanup close_file([file] { close(file); });
  void* page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file, 0);
  if (page == MAP_FAILED) return FailWithErrno("mark the process as suspended");
  madvise(page, 1, MADV_DONTFORK);
  return Cleanup([page] { munmap(page, 1); });
}

}  // namespace gpukeeper::agent
