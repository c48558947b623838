#include "server/daemon/leases/grant.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <tuple>
#include <vector>

#include "server/daemon/async/gather.h"
#include "server/daemon/leases/holders.h"

namespace gpukeeper {
namespace {

bool IsRestoring(const Records& records, const std::string& gpu) {
  return std::ranges::any_of(records.journal().suspensions, [&](const auto& entry) {
    return entry.second.gpu == gpu && entry.second.state == SuspensionRecord::State::kResuming;
  });
}

Error NotSaved(const Error& error) {
  return {error.reason, "No lease is granted while the state cannot be written. The log says why."};
}

bool LacksRoom(const Result<>& placed) {
  return !placed && placed.error().reason == Reason::kOutOfMemory;
}

}  // namespace

Async<std::vector<LeaseRecord>> Grant::Run() {
  for (const std::string& id : request_.ids) {
    GK_CO_ASSIGN(leases_.emplace_back(), request_.Draft(id));
  }
  GK_CO_TRY(co_await Place());
  if (request_.dry_run) co_return leases_;
  if (Clock::now() >= deadline_) co_return FailWithDeadline();
  const Result<> fulfilled = co_await Fulfil();
  if (fulfilled) co_return co_await Commit();
  std::vector<Promise<>> releases;
  releases.reserve(leases_.size() + 1);
  for (const LeaseRecord& lease : leases_)
    releases.push_back(means_.book.Fail(lease, fulfilled.error()));
  // Or a restart could bring back a lease that was refused.
  releases.push_back(means_.node.records.Saved());
  for (const Promise<>& released : releases)
    std::ignore = co_await released.Wait(Clock::now() + Gpu::kPatience);
  co_return std::unexpected(fulfilled.error());
}

Async<> Grant::Place() {
  GK_CO_ASSIGN(const std::vector<std::string> gpus,
               co_await FindCandidates(means_.node, request_, deadline_));
  // A restore keeps its GPU's turn for seconds, which another GPU may spare the caller.
  std::vector<std::string> ready = gpus;
  std::erase_if(ready,
                [&](const std::string& gpu) { return IsRestoring(means_.node.records, gpu); });
  if (ready.size() < gpus.size() && ready.size() >= leases_.size()) {
    const Result<> placed = co_await PlaceAmong(ready);
    if (placed) co_return placed;
  }
  const Result<> placed = co_await PlaceAmong(gpus);
  if (!LacksRoom(placed) || !request_.may_make_room()) co_return placed;
  GK_CO_TRY(co_await Survey(gpus));
  co_return co_await PlaceAmong(gpus);
}

Async<> Grant::PlaceAmong(std::vector<std::string> gpus) {
  GK_CO_TRY(co_await TakeTurns(gpus));
  const auto measure = [&admission = means_.node.admission](const std::string& gpu) {
    return admission.Measure(gpu);
  };
  std::vector<Result<Room>> rooms;
  if (gpus.size() == 1) {
    rooms.push_back(co_await measure(gpus[0]));
  } else {
    rooms = co_await Gather<Room>(means_.node.loop, gpus, measure);
  }
  fresh_room_.reset();
  if (gpus.size() == 1 && rooms[0]) fresh_room_ = *rooms[0];
  std::vector<Site> sites;
  sites.reserve(gpus.size());
  for (size_t i = 0; i < gpus.size(); ++i) sites.push_back({gpus[i], rooms[i], surveys_[gpus[i]]});
  const Result<> assigned = AssignSites(means_.node, sites, leases_);
  const auto is_needless = [&](const auto& turn) {
    return !assigned || !std::ranges::contains(leases_, turn.first, &LeaseRecord::gpu);
  };
  std::erase_if(turns_, is_needless);
  std::erase_if(room_turns_, is_needless);
  co_return assigned;
}

Async<> Grant::Survey(std::vector<std::string> gpus) {
  std::ranges::sort(gpus);
  for (const std::string& gpu : gpus) {
    GK_CO_ASSIGN(room_turns_[gpu], co_await means_.room_turns[gpu].Take(deadline_));
  }
  const auto find = [this](const std::string& gpu) {
    return means_.room_maker.FindSources(gpu, request_);
  };
  const auto surveys = co_await Gather<RoomMaker::Survey>(means_.node.loop, gpus, find);
  for (size_t i = 0; i < gpus.size(); ++i)
    surveys_[gpus[i]] = surveys[i].value_or(RoomMaker::Survey());
  co_return Result<>();
}

Async<> Grant::TakeTurns(std::vector<std::string> gpus) {
  turns_.clear();
  std::ranges::sort(gpus);
  for (const std::string& gpu : gpus) {
    GK_CO_ASSIGN(turns_[gpu], co_await means_.node.admission.TakeTurn(gpu));
  }
  co_return Result<>();
}

Async<> Grant::Fulfil() {
  const bool needs_room = std::ranges::any_of(
      leases_, [](const LeaseRecord& lease) { return !lease.room_steps.empty(); });
  for (LeaseRecord& lease : leases_) {
    lease.tentative = !needs_room;
    lease.room_steps.clear();
    means_.book.Add(lease);
  }
  if (needs_room) GK_CO_TRY(co_await MakeRoom());
  const auto hold = [this](const LeaseRecord& lease) { return Hold(lease); };
  const std::vector<Result<>> holds = co_await Gather<void>(means_.node.loop, leases_, hold);
  for (const Result<>& held : holds) GK_CO_TRY(held);
  for (const LeaseRecord& lease : leases_) {
    GK_CO_TRY(CheckStillWanted(means_.book, lease));
    GK_CO_TRY(CheckSchedulable(means_.node, lease.gpu));
  }
  co_return Result<>();
}

// The booking keeps what is freed from other callers, so admission can go on meanwhile.
Async<> Grant::MakeRoom() {
  fresh_room_.reset();
  const auto gpus = turns_ | std::views::keys | std::ranges::to<std::vector>();
  turns_.clear();
  const Result<> saved = co_await means_.node.records.Saved().Wait(kNoDeadline);
  if (!saved) co_return std::unexpected(NotSaved(saved.error()));
  Result<> all_made;
  const auto make = [this, &all_made](LeaseRecord lease) -> Async<> {
    const Result<> made = co_await means_.room_maker.MakeRoom(lease, surveys_[lease.gpu]);
    if (made || !all_made) co_return made;
    all_made = made;
    // At once, so that the other GPUs suspend nobody in vain.
    for (const LeaseRecord& each : leases_) means_.book.Fail(each, made.error());
    co_return made;
  };
  co_await Gather<void>(means_.node.loop, leases_, make);
  GK_CO_TRY(all_made);
  co_return co_await TakeTurns(gpus);
}

Async<> Grant::Hold(LeaseRecord lease) {
  Room room = fresh_room_.value_or(Room());
  // Nobody has the token yet, so only a holder that was named can be there already.
  if (!fresh_room_ || lease.has_holder()) {
    GK_CO_ASSIGN(room, co_await means_.node.admission.Measure(lease.gpu));
    co_await MeetHolders(means_.node, means_.book, room);
  }
  GK_CO_TRY(CheckStillWanted(means_.book, lease));
  const std::string need = std::format("Others have just taken memory. The lease needs {}",
                                       FormatBytes(lease.size_bytes));
  const Shortage shortage = room.ToGrant(*means_.book.Current(lease));
  if (shortage.shortfall_bytes > 0) co_return FailWithShortage(shortage, need);
  const Result<> held = co_await means_.book.Hold(lease, room.memory.free_bytes);
  if (!LacksRoom(held)) co_return held;
  GK_CO_ASSIGN(const Room now, co_await means_.node.admission.Measure(lease.gpu));
  const Shortage refused = now.ToGrant(lease);
  co_return refused.shortfall_bytes > 0 ? FailWithShortage(refused, need) : held;
}

Async<std::vector<LeaseRecord>> Grant::Commit() {
  for (LeaseRecord& lease : leases_) {
    means_.book.Renew(lease);
    means_.book.Change(lease, [](LeaseRecord& changed) {
      changed.tentative = false;
      changed.state = changed.GrantedState();
    });
    lease = *means_.book.Current(lease);
  }
  turns_.clear();
  room_turns_.clear();
  const Result<> saved = co_await means_.node.records.Saved().Wait(kNoDeadline);
  if (saved) co_return leases_;
  for (const LeaseRecord& lease : leases_)
    means_.book.End(lease, "could not be saved, and has ended");
  co_return std::unexpected(NotSaved(saved.error()));
}

}  // namespace gpukeeper
