#include "server/daemon/jobs/suspend_step.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/text_file.h"
#include "server/daemon/jobs/host_memory.h"
#include "server/daemon/jobs/suspension_table.h"

namespace gpukeeper {
namespace {

// Older drivers lose a process whose container sees only some of the GPUs.
Result<> CheckDriver(const Inventory::Attachment& attachment, const ProcessIdentity& process) {
  std::vector<uint64_t> version;
  for (const std::string_view part : SplitText(attachment.driver.version, "."))
    version.push_back(ParseNumber(part).value_or(0));
  if (attachment.gpus.size() == 1 || process.container.id.empty() ||
      version >= std::vector<uint64_t>{575, 57})
    return {};
  return Fail(Reason::kNotSuspendable,
              "Driver {} cannot suspend a container on a node with several GPUs. Upgrade to 575.57 "
              "or later.",
              attachment.driver.version);
}

Async<> CheckDriverAgrees(Checkpointer& driver) {
  const Result<cuda::CheckpointState> state = co_await driver.Take(cuda::CheckpointStep::kState);
  if (state == cuda::CheckpointState::kRunning) co_return Result<>();
  if (state) {
    co_return Fail(
        Reason::kNotSuspendable,
        "Another tool has locked or checkpointed the process. Resume it with that tool.");
  }
  Error error = state.error();
  if (std::ranges::contains(std::array{Reason::kDriverAccessDenied, Reason::kUnsupported,
                                       Reason::kDriverTooOld, Reason::kDriverSymbolMissing},
                            error.reason))
    error.reason = Reason::kNotSuspendable;
  co_return std::unexpected(error);
}

Result<> CheckConsents(const ProcessStatus& process) {
  if (!process.agent) return FailWithNoAgent(process.identity.key.pid);
  GK_TRY(Require(process.agent->permissions(), Permission::kSuspend));
  if (!process.agent->has_barrier()) {
    return Fail(Reason::kNotSuspendable,
                "The agent in process {} is of a release without a barrier, so its CUDA calls "
                "could crash it while it is suspended. Restart it with the present agent.",
                process.identity.key.pid);
  }
  if (process.agent_error) return std::unexpected(*process.agent_error);
  return {};
}

using enum cuda::CheckpointStep;

constexpr std::chrono::seconds kSuspendWriteTimeout{10};
constexpr int kMaxLockAttempts = 3;

// The GPU and the bytes of a process that uses just one, in a way that the driver can suspend.
Result<std::pair<std::string, uint64_t>> SoleGpuOf(const ProcessStatus& process) {
  const auto refuse = [&](std::string_view why) {
    return Fail(Reason::kNotSuspendable, "Process {} {}.", process.identity.key.pid, why);
  };
  if (process.gpus.empty()) return refuse("has nothing on a GPU");
  if (process.gpus.size() > 1) return refuse("uses several GPUs, and may share memory among them");
  const auto& [gpu, on_gpu] = *process.gpus.begin();
  if (nvml::IsMigUuid(gpu)) return refuse("uses MIG, which the driver cannot suspend");
  if (!on_gpu.use.bytes)
    return refuse("uses an unknown amount of memory, so no room could be checked");
  if (on_gpu.use.kinds != std::set{nvml::ProcessKind::kCompute})
    return refuse("uses graphics or MPS, which the driver cannot suspend");
  return std::pair(gpu, *on_gpu.use.bytes);
}

}  // namespace

void SuspendStep::SetFrozen(const Attempt& attempt, bool frozen, uint64_t bytes) {
  table_->Change(attempt.process, [&](SuspensionRecord& suspension) {
    suspension.frozen = frozen;
    suspension.size_bytes = bytes;
  });
}

Async<uint64_t> SuspendStep::ReadSize(const Attempt& attempt) const {
  GK_CO_ASSIGN(const ProcessStatus status,
               co_await processes_->Get(attempt.process, ProcReader::Lane::kMain));
  GK_CO_ASSIGN(const auto use, SoleGpuOf(status));
  co_return use.second;
}

// Its agent checks its cgroup, which others of its pod may be about to fill too.
Async<> SuspendStep::CheckPodCanTake(const Attempt& attempt, uint64_t bytes) const {
  std::map<pid_t, uint64_t> under_way;
  for (const auto& [other, suspension] : records_->journal().suspensions) {
    if (suspension.state == SuspensionRecord::State::kSuspending)
      under_way[other.pid] = suspension.size_bytes;
  }
  if (under_way.size() < 2) co_return Result<>();
  std::map<pid_t, ProcessAncestry> ancestries =
      co_await proc_->Trace(under_way | std::views::keys | std::ranges::to<std::vector>());
  for (const auto& [pid, size] : under_way) {
    if (pid != attempt.process.pid &&
        ancestries[pid].pod_uid == ancestries[attempt.process.pid].pod_uid)
      bytes += size;
  }
  co_return co_await attempt.candidate.agent->AskWithin<void>(
      attempt.candidate.gpu, wire::PrepareSuspendT{.bytes = bytes, .dry_run = true},
      Clock::now() + Agent::kTimeout);
}

Async<> SuspendStep::AwaitSaved() const {
  const Result<> saved = co_await records_->Saved().Wait(Clock::now() + kSuspendWriteTimeout);
  if (saved) co_return saved;
  co_return Fail(Reason::kStorageFailed,
                 "No process is suspended while the state cannot be written. Check --state_dir.");
}

// Closes its barrier, leaves the facts for resuming both in the process and on the disk, and only
// then locks it.
Async<> SuspendStep::Lock(Attempt& attempt, uint64_t bytes) {
  SetFrozen(attempt, false, bytes);
  GK_CO_TRY(CheckHostCanTake(attempt.process, bytes));
  GK_CO_TRY(co_await CheckPodCanTake(attempt, bytes));
  // The agent answers in order, so once it has prepared, it has no other call under way.
  SetFrozen(attempt, true, bytes);
  const std::chrono::milliseconds timeout = attempt.options.lock_timeout;
  const wire::PrepareSuspendT prepare{.bytes = bytes,
                                      .timeout_ms = static_cast<uint32_t>(timeout.count())};
  const SharedFuture<> prepared = Spawn(*loop_, [candidate = attempt.candidate, prepare, timeout] {
    return candidate.agent->AskWithin<void>(candidate.gpu, prepare,
                                            Clock::now() + Agent::kTimeout + timeout);
  });
  // The agent may be stuck behind an allocation of the job's, which waits for this work to end.
  while (!prepared.done()) {
    std::ignore = co_await prepared.Wait(Clock::now() + std::chrono::milliseconds(200));
    if (!prepared.done()) GK_CO_TRY(attempt.check_wanted());
  }
  GK_CO_TRY(co_await prepared.Wait(kNoDeadline));
  GK_CO_TRY(co_await AwaitSaved());
  GK_CO_TRY(attempt.check_wanted());
  attempt.may_be_locked = true;
  GK_CO_TRY(co_await attempt.driver.Take(kLock, attempt.options.lock_timeout));
  co_return attempt.check_wanted();
}

// A process may grow until its barrier is closed, and the checks hold only for the size that they
// saw.
Async<uint64_t> SuspendStep::LockAtCheckedSize(Attempt& attempt) {
  GK_CO_ASSIGN(uint64_t checked, co_await ReadSize(attempt));
  for (int locks = 0; locks < kMaxLockAttempts; ++locks) {
    GK_CO_TRY(co_await Lock(attempt, checked));
    GK_CO_ASSIGN(const uint64_t bytes, co_await ReadSize(attempt));
    if (bytes <= checked) co_return bytes;
    GK_CO_TRY(co_await attempt.driver.Take(kAbort));
    attempt.may_be_locked = false;
    checked = bytes;
  }
  co_return Fail(Reason::kBusy, "Process {} keeps allocating, and runs on. Try again later.",
                 attempt.process.pid);
}

Async<uint64_t> SuspendStep::ReleaseCaches(const Attempt& attempt) const {
  const Candidate& candidate = attempt.candidate;
  if (attempt.options.keeps_caches && CheckHostCanTake(attempt.process, candidate.used_bytes)) {
    const wire::PrepareSuspendT trial{.bytes = candidate.used_bytes, .dry_run = true};
    const Result<> fits = co_await candidate.agent->AskWithin<void>(candidate.gpu, trial,
                                                                    Clock::now() + Agent::kTimeout);
    if (fits) co_return 0;
    if (fits.error().reason != Reason::kNotSuspendable) co_return std::unexpected(fits.error());
  }
  GK_CO_ASSIGN(const Reclaimed caches,
               co_await ReclaimAsDescribed(*processes_, candidate.agent, candidate.gpu,
                                           ReclaimOptions::Release()));
  count_reclaimed_(candidate.gpu, caches.released_bytes);
  co_return caches.released_bytes;
}

Async<Suspended> SuspendStep::MoveToHost(Attempt& attempt) {
  const Candidate& candidate = attempt.candidate;
  // What is known to refuse it comes before its caches go.
  GK_CO_TRY(co_await AwaitSaved());
  GK_CO_TRY(co_await CheckPodCanTake(attempt, candidate.used_bytes - candidate.cached_bytes));
  GK_CO_ASSIGN(const uint64_t released_bytes, co_await ReleaseCaches(attempt));
  GK_CO_ASSIGN(const uint64_t bytes, co_await LockAtCheckedSize(attempt));
  // Only now, so that its size includes what it will take again.
  std::ignore = co_await candidate.agent->AskWithin<void>("", wire::ReleaseSpareT(),
                                                          Clock::now() + Agent::kTimeout);
  GK_CO_TRY(co_await attempt.driver.Take(kSuspend, attempt.options.lock_timeout));
  table_->Change(attempt.process, [&](SuspensionRecord& suspension) {
    suspension.state = SuspensionRecord::State::kSuspended;
    suspension.size_bytes = bytes;
  });
  co_return Suspended{released_bytes, bytes};
}

Result<> SuspendStep::CheckHostCanTake(const ProcessKey& process, uint64_t bytes) const {
  GK_ASSIGN(uint64_t available, ReadHostAvailable());
  for (const auto& [other, suspension] : records_->journal().suspensions) {
    if (other != process && suspension.state == SuspensionRecord::State::kSuspending)
      available = SaturatingSubtract(available, suspension.size_bytes);
  }
  if (bytes <= available / 4 * 3) return {};
  return Fail(Reason::kNotSuspendable,
              "Suspending process {} takes {} of host memory, over three quarters of the {} that "
              "are available.",
              process.pid, FormatBytes(bytes), FormatBytes(available));
}

Result<> CheckGpuIsSound(const Health& health, Reason refusal) {
  if (health.state < Health::State::kUnhealthy) return {};
  return Fail(refusal, "The process's GPU is {}, so moving its memory could lose it. {}",
              NameOf(health.state), health.message);
}

Async<SuspendStep::Candidate> SuspendStep::Examine(ProcessKey process, Checkpointer& driver) const {
  GK_CO_ASSIGN(const ProcessStatus status,
               co_await processes_->Get(process, ProcReader::Lane::kMain));
  // First, since even asking the driver about a job that uses NCCL can hang it.
  GK_CO_TRY(CheckConsents(status));
  Candidate candidate{status.agent};
  GK_CO_ASSIGN(std::tie(candidate.gpu, candidate.used_bytes), SoleGpuOf(status));
  GK_CO_TRY(CheckGpuIsSound(sampler_->HealthOf(candidate.gpu), Reason::kNotSuspendable));
  GK_CO_ASSIGN(const Inventory::Attachment attachment, co_await inventory_->Attached());
  GK_CO_TRY(CheckDriver(attachment, status.identity));

  GK_CO_ASSIGN(const Reclaimed caches,
               co_await ReclaimAsDescribed(*processes_, status.agent, candidate.gpu,
                                           ReclaimOptions::Estimate()));
  candidate.cached_bytes = std::min(caches.released_bytes, candidate.used_bytes);
  const uint64_t live_bytes = candidate.used_bytes - candidate.cached_bytes;
  GK_CO_TRY(co_await status.agent->AskWithin<void>(
      candidate.gpu, wire::PrepareSuspendT{.bytes = live_bytes, .dry_run = true},
      Clock::now() + Agent::kTimeout));
  GK_CO_TRY(CheckHostCanTake(process, live_bytes));

  GK_CO_TRY(co_await CheckDriverAgrees(driver));
  co_return candidate;
}

Async<Suspended> SuspendStep::Estimate(ProcessKey process) const {
  Checkpointer driver(*proc_, *launcher_, process);
  GK_CO_ASSIGN(const Candidate candidate, co_await Examine(process, driver));
  GK_CO_TRY(co_await AwaitSaved());
  co_return Suspended{candidate.cached_bytes, candidate.used_bytes - candidate.cached_bytes};
}

Async<Suspended> SuspendStep::Run(ProcessKey process, SuspendOptions options,
                                  CheckWanted check_wanted) {
  Attempt attempt{process, options, std::move(check_wanted),
                  Checkpointer(*proc_, *launcher_, process)};
  GK_CO_ASSIGN(attempt.candidate, co_await Examine(process, attempt.driver));
  GK_CO_TRY(attempt.check_wanted());
  SuspensionRecord suspension{
      .process = process,
      .gpu = attempt.candidate.gpu,
      .size_bytes = attempt.candidate.used_bytes - attempt.candidate.cached_bytes,
      .start_time = time_->WallNow(),
      .lease_id = options.lease_id,
      .asleep = options.asleep,
      .frozen = false,
      .has_gate = true};
  if (options.max_duration) suspension.due = time_->Now() + *options.max_duration;
  table_->Begin(suspension);
  const Result<Suspended> suspended = co_await MoveToHost(attempt);
  if (!suspended && !attempt.may_be_locked) co_await table_->End(process, suspended.error());
  co_return suspended;
}

}  // namespace gpukeeper
