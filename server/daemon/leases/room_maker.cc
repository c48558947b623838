#include "server/daemon/leases/room_maker.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <ranges>
#include <string>
#include <vector>

#include "server/daemon/async/gather.h"

namespace gpukeeper {
namespace {

constexpr size_t kLongestNotes = 1024;

void Note(std::string& notes, const ProcessKey& process, const Error& error) {
  if (notes.size() < kLongestNotes)
    notes += std::format(" Process {} was passed over: {}", process.pid, error.message);
}

Async<uint64_t> TrimPools(std::shared_ptr<Agent> agent, std::string gpu,
                          std::vector<Release> caches, uint64_t bytes) {
  const Deadline deadline = Clock::now() + ReclaimOptions::kLongestRelease;
  uint64_t freed = 0;
  for (const Release& cache : caches) {
    if (cache.source != Release::Source::kPool || cache.cached_bytes == 0 || freed >= bytes)
      continue;
    GK_CO_ASSIGN(const PoolInfo pool, co_await agent->AskWithin<PoolInfo>(
                                          gpu, wire::GetPoolT{.pool = cache.id}, deadline));
    const wire::TrimPoolT trim{
        .pool = cache.id,
        .keep_bytes = SaturatingSubtract(pool.usage.reserved_bytes, bytes - freed)};
    GK_CO_ASSIGN(const TrimResult trimmed,
                 co_await agent->AskWithin<TrimResult>(gpu, trim, deadline));
    freed += std::min(trimmed.released_bytes, bytes - freed);
  }
  co_return freed;
}

// A source that has given less than it said is not asked again, so that making room ends.
void Deplete(RoomSources& sources, const PlannedStep& planned, uint64_t freed) {
  const auto is_it = [&](const auto& source) { return source.process == planned.step.process; };
  if (planned.step.kind == RoomStep::Kind::kSuspend) {
    std::erase_if(sources.victims, is_it);
  } else if (!planned.trims || freed < planned.step.freed_bytes) {
    std::erase_if(sources.donors, is_it);
  } else {
    RoomSources::Donor& donor = *std::ranges::find_if(sources.donors, is_it);
    donor.pool_bytes = SaturatingSubtract(donor.pool_bytes, freed);
    donor.cached_bytes = SaturatingSubtract(donor.cached_bytes, freed);
  }
}

}  // namespace

Result<> CheckStillWanted(const LeaseBook& book, const LeaseRecord& lease) {
  const LeaseRecord* current = book.Current(lease);
  if (current != nullptr && current->state == LeaseRecord::State::kPending) return {};
  return Fail(Reason::kLeaseFailed, "Lease {} was deleted before it could be granted.", lease.id);
}

Async<RoomMaker::Survey> RoomMaker::FindSources(std::string gpu, LeaseRequest request) const {
  GK_CO_ASSIGN(const ProcessList list, co_await node_->processes.List(gpu, Host::Lane::kMain));
  if (list.pid_error) co_return Survey{.notes = " " + list.pid_error->message};
  Survey survey;
  if (request.may_reclaim) {
    const auto ask = [this, gpu](const ProcessStatus& process) { return AskDonor(gpu, process); };
    const auto donors = co_await Gather<RoomSources::Donor>(node_->loop, list.processes, ask);
    for (const auto& donor : donors) {
      if (donor) survey.sources.donors.push_back(*donor);
    }
  }
  std::erase_if(request.may_suspend, [&](const ProcessKey& key) {
    const auto found = std::ranges::find_if(
        list.processes, [&](const ProcessStatus& process) { return process.identity.key == key; });
    if (found == list.processes.end()) return true;
    if (found->suspension)
      Note(survey.notes, key, {.message = "It is suspended already, or resuming."});
    return found->suspension.has_value();
  });
  const auto check = [this](const ProcessKey& process) {
    return suspender_->CheckSuspend(process);
  };
  const auto estimates = co_await Gather<Suspended>(node_->loop, request.may_suspend, check);
  for (const auto& [process, estimate] : std::views::zip(request.may_suspend, estimates)) {
    if (estimate) {
      survey.sources.victims.push_back({process, estimate->released_bytes});
    } else {
      Note(survey.notes, process, estimate.error());
    }
  }
  co_return survey;
}

Async<RoomSources::Donor> RoomMaker::AskDonor(std::string gpu, ProcessStatus process) const {
  GK_CO_TRY(CheckCanBeAsked(process));
  GK_CO_ASSIGN(const Reclaimed caches,
               co_await ReclaimAsDescribed(node_->processes, process.agent, gpu,
                                           ReclaimOptions::Estimate()));
  RoomSources::Donor donor{process.identity.key, caches.released_bytes};
  for (const Release& cache : caches.releases) {
    if (cache.source == Release::Source::kPool)
      donor.pool_bytes = SaturatingAdd(donor.pool_bytes, cache.released_bytes);
  }
  donor.pool_bytes = std::min(donor.pool_bytes, donor.cached_bytes);
  // PyTorch empties its caches on all GPUs at once, also within a lease on another.
  for (const LeaseRecord* lease : node_->records.LeasesOn("")) {
    if (lease->gpu != gpu && lease->members.contains(donor.process)) donor.cached_bytes = 0;
  }
  co_return donor;
}

Async<> RoomMaker::MakeRoom(LeaseRecord lease, Survey survey) {
  while (true) {
    GK_CO_ASSIGN(const Room room, co_await node_->admission.Measure(lease.gpu));
    GK_CO_TRY(CheckStillWanted(*book_, lease));
    GK_CO_TRY(suspender_->CheckNotStopping());
    const auto plan = PlanRoom(room, *book_->Current(lease), survey.sources);
    if (!plan) {
      auto failure = FailWithShortage(room.ToGrant(lease),
                                      std::format("Making room did not suffice. The lease needs {}",
                                                  FormatBytes(lease.size_bytes)));
      failure.error().message += survey.notes;
      co_return failure;
    }
    if (plan->empty()) co_return Result<>();
    const PlannedStep& planned = plan->front();
    const Result<uint64_t> freed = co_await TakeStep(lease, planned);
    if (!freed) Note(survey.notes, planned.step.process, freed.error());
    Deplete(survey.sources, planned, freed.value_or(0));
    if (freed.value_or(0) == 0) continue;
    book_->Change(lease, [&](LeaseRecord& changed) {
      changed.room_steps.push_back({planned.step.kind, planned.step.process, *freed});
    });
  }
}

Async<uint64_t> RoomMaker::TakeStep(const LeaseRecord& lease, PlannedStep planned) {
  if (planned.step.kind == RoomStep::Kind::kReclaim) {
    GK_CO_ASSIGN(const uint64_t freed, co_await Reclaim(lease.gpu, planned));
    node_->count_reclaimed(lease.gpu, freed);
    co_return freed;
  }
  const SuspendOptions options{.lease_id = lease.id};
  GK_CO_ASSIGN(const Suspended suspended,
               co_await suspender_->Suspend(planned.step.process, options, kNoDeadline));
  co_return suspended.released_bytes + suspended.moved_bytes;
}

Async<uint64_t> RoomMaker::Reclaim(std::string gpu, PlannedStep planned) const {
  GK_CO_ASSIGN(const auto agent, co_await node_->agents.Reach(planned.step.process));
  const ReclaimOptions options =
      planned.trims ? ReclaimOptions::Estimate() : ReclaimOptions::Release();
  GK_CO_ASSIGN(const Reclaimed caches,
               co_await ReclaimAsDescribed(node_->processes, agent, gpu, options));
  if (!planned.trims) co_return caches.released_bytes;
  co_return co_await TrimPools(agent, gpu, caches.releases, planned.step.freed_bytes);
}

}  // namespace gpukeeper
