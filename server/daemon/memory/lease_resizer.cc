#include "server/daemon/memory/lease_resizer.h"

#include <algorithm>
#include <format>

#include "common/units.h"
#include "server/daemon/memory/holders.h"

namespace gpukeeper {
namespace {

std::unexpected<Error> FailWithUse(const LeaseRecord& lease, uint64_t used_bytes) {
  return Fail(Reason::kInUse,
              "Lease {} cannot shrink that far: without its caches, its holder uses {}.", lease.id,
              FormatBytes(used_bytes));
}

}  // namespace

Result<> CheckLimit(uint64_t size_bytes, uint64_t limit_bytes) {
  if (limit_bytes >= size_bytes) return {};
  return Fail(Reason::kInvalidArgument,
              "The limit of {} is below the size of {}. Raise the limit, or lower the size.",
              FormatBytes(limit_bytes), FormatBytes(size_bytes));
}

Async<LeaseResizer::Plan> LeaseResizer::MakePlan(Request request) {
  GK_CO_ASSIGN(LeaseRecord before, table_->FindSame(request.lease));
  GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await admission_->ReadSnapshot(before.gpu));
  GK_CO_ASSIGN(before, table_->FindSame(request.lease));
  GK_CO_TRY(CheckNotFailed(before));
  if (before.state == LeaseRecord::State::kPending ||
      !std::ranges::contains(snapshot.leases, before.id, &LeaseRecord::id))
    co_return Fail(Reason::kBusy, "Lease {} is still waiting for room. Try again later.",
                   before.id);

  // A suspended process still needs what it had.
  MemorySnapshot resumed = snapshot;
  for (GpuProcess& gpu_process : resumed.gpu_processes)
    gpu_process.presence = GpuProcess::Presence::kRunning;
  Plan plan{.lease = before,
            .used_bytes = resumed.Use()[before.id],
            .free_bytes = snapshot.memory.free_bytes};
  LeaseRecord& after = plan.lease;
  after.size_bytes = request.size_bytes.value_or(before.size_bytes);
  after.limit_bytes = request.limit_bytes.value_or(
      before.limit_bytes == before.size_bytes ? after.size_bytes : before.limit_bytes);
  GK_CO_TRY(CheckLimit(after.size_bytes, after.limit_bytes));
  if (after.limit_bytes < before.limit_bytes)
    plan.excess_bytes = SaturatingSubtract(plan.used_bytes, after.limit_bytes);
  if (after.size_bytes < before.size_bytes)
    plan.excess_bytes = SaturatingSubtract(plan.used_bytes, after.size_bytes);

  if (after.size_bytes <= before.size_bytes) co_return plan;
  const uint64_t growth = after.size_bytes - before.size_bytes;
  if (request.check_growth) GK_CO_TRY(request.check_growth(growth, snapshot.Available()));
  // Also what a lease has given up while its holder is suspended must fit.
  after.held_bytes = std::ranges::find(snapshot.leases, before.id, &LeaseRecord::id)->held_bytes;
  const uint64_t shortfall = snapshot.ToGrant(after).shortfall_bytes;
  if (shortfall == 0) co_return plan;
  plan.shortage = FailWithShortage({snapshot.Available(), shortfall},
                                   std::format("Lease {} needs {} more", before.id,
                                               FormatBytes(snapshot.Available() + shortfall)))
                      .error();
  co_return plan;
}

Async<Preemptor::Survey> LeaseResizer::FindRoom(Plan plan) const {
  GK_CO_ASSIGN(const Preemptor::Survey survey, co_await preemptor_->FindSourcesToGrow(plan.lease));
  GK_CO_ASSIGN(const MemorySnapshot snapshot, co_await admission_->ReadSnapshot(plan.lease.gpu));
  if (PlanPreemption(snapshot, {.lease = plan.lease}, survey.sources)) co_return survey;
  co_return std::unexpected(*plan.shortage);
}

Async<Cleanup> LeaseResizer::MakeRoom(Plan plan, Deadline deadline) {
  const LeaseRecord& lease = plan.lease;
  GK_CO_ASSIGN(GpuLocks::Held lock,
               co_await preemptor_->locks().Lock(std::vector(1, lease.gpu), deadline));
  GK_CO_ASSIGN(const Preemptor::Survey survey, co_await FindRoom(plan));
  const Shortage shortage = *plan.shortage->shortage;
  Cleanup kept = admission_->KeepRoom(
      lease.gpu,
      {.bytes = shortage.available_bytes + shortage.shortfall_bytes, .lease_id = lease.id});
  const CheckWanted check_wanted = [table = table_, lease] {
    return table->FindSame(lease).transform([](const LeaseRecord&) {});
  };
  const Demand demand{.lease = lease};
  GK_CO_TRY(co_await preemptor_->MakeRoom(lease.gpu, demand, survey, check_wanted,
                                          [](const RoomStep&) {}));
  co_return Cleanup([lock = std::move(lock), kept = std::move(kept)]() mutable { kept = {}; });
}

asio::awaitable<uint64_t> LeaseResizer::TakeCaches(LeaseRecord lease, ReclaimOptions options) {
  uint64_t bytes = 0;
  for (const ProcessKey& member : lease.members) {
    const Result<std::shared_ptr<Agent>> agent = co_await agents_->Reach(member);
    if (!agent || !co_await (*agent)->Describe(Agent::kTimeout)) continue;
    const Result<Reclaimed> caches =
        co_await ReclaimAsDescribed(*processes_, *agent, lease.gpu, options);
    if (caches) bytes += caches->released_bytes;
  }
  co_return bytes;
}

Async<LeaseRecord> LeaseResizer::Check(Request request, Deadline deadline) {
  if (Clock::now() >= deadline) co_return FailWithDeadline();
  GK_CO_ASSIGN(const LeaseRecord lease, table_->FindSame(request.lease));
  // Until then, NVML may count a part of the hold as the holder's.
  std::ignore = co_await holds_->Sync(lease).Wait(deadline);
  GK_CO_ASSIGN(const Plan plan, co_await MakePlan(request));
  if (plan.shortage) GK_CO_TRY(co_await FindRoom(plan));
  if (plan.excess_bytes == 0) co_return plan.lease;
  const uint64_t cached = co_await TakeCaches(plan.lease, ReclaimOptions::Estimate());
  if (cached < plan.excess_bytes) co_return FailWithUse(plan.lease, plan.used_bytes - cached);
  co_return plan.lease;
}

Async<> LeaseResizer::Run(Request request, Deadline deadline) {
  // A change that will be refused takes no cache.
  GK_CO_TRY(co_await Check(request, deadline));
  GK_CO_ASSIGN(Plan plan, co_await MakePlan(request));
  Cleanup room;
  if (plan.shortage) {
    GK_CO_ASSIGN(room, co_await MakeRoom(plan, deadline));
  }
  if (plan.excess_bytes > 0) {
    const uint64_t released = co_await TakeCaches(plan.lease, ReclaimOptions::Release());
    count_reclaimed_(plan.lease.gpu, released);
  }
  GK_CO_ASSIGN(const GpuLocks::Held lock,
               co_await admission_->locks().Lock(std::vector(1, plan.lease.gpu), deadline));
  GK_CO_ASSIGN(plan, co_await MakePlan(request));
  const LeaseRecord& lease = plan.lease;
  if (plan.shortage) co_return std::unexpected(*plan.shortage);
  if (plan.excess_bytes > 0) co_return FailWithUse(lease, plan.used_bytes);
  const std::shared_ptr<const Hold> hold = holds_->Find(lease);
  const bool is_whole = hold && lease.held_bytes && !hold->is_in_pieces();
  table_->Change(lease, [&](LeaseRecord& changed) {
    // What it has lent goes first.
    changed.lent_bytes = SaturatingSubtract(
        changed.lent_bytes, SaturatingSubtract(changed.size_bytes, lease.size_bytes));
    changed.size_bytes = lease.size_bytes;
    changed.limit_bytes = lease.limit_bytes;
    // The reconciler takes it anew.
    if (is_whole) changed.held_bytes.reset();
  });
  room = {};
  table_->Announce(lease, lease.limit_bytes == kNoLimit
                              ? "has been resized, and has no limit."
                              : std::format("has been resized, with a limit of {}.",
                                            FormatBytes(lease.limit_bytes)));
  // The lease has changed, and is booked even if its hold cannot follow yet.
  if (is_whole) {
    holds_->Release(lease);
  } else if (lease.state == LeaseRecord::State::kHeld) {
    std::ignore = co_await table_->Hold(lease, plan.free_bytes);
  } else {
    std::ignore = co_await holds_->Sync(lease).Wait(deadline);
  }
  co_return Result<>();
}

}  // namespace gpukeeper
