#include "server/daemon/leases/lease_patrol.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <ranges>
#include <set>
#include <string>
#include <utility>

#include "server/daemon/leases/holders.h"

namespace gpukeeper {
namespace {

using State = LeaseRecord::State;

constexpr std::chrono::milliseconds kPeriod{250};
// A holder without the agent has only the time that its context takes to appear.
constexpr std::chrono::milliseconds kPeriodBeforeClaim{20};
// For agents to connect again after a restart. Their workloads must not lose memory to a hold.
constexpr std::chrono::seconds kAgentGrace{1};
constexpr std::chrono::seconds kHoldRetry{2};

bool LacksHold(const LeaseRecord& lease) {
  return lease.state == State::kHeld && !lease.held_bytes;
}

std::set<ProcessKey> ProcessesOf(const LeaseRecord& lease) {
  std::set<ProcessKey> processes = lease.members;
  if (lease.holder.process) processes.insert(*lease.holder.process);
  return processes;
}

// An acknowledged lease comes before resumptions, and before leases whose room is yet to be made.
Shortage ToKeep(Room room, const LeaseRecord& lease) {
  std::erase_if(room.leases,
                [](const LeaseRecord& other) { return other.state == State::kPending; });
  for (Tenant& tenant : room.tenants) {
    if (tenant.presence == Tenant::Presence::kReturning)
      tenant.presence = Tenant::Presence::kSuspended;
  }
  return room.ToGrant(lease);
}

// While pids are untrusted, only a process younger than the daemon is surely of its namespace.
asio::awaitable<std::set<ProcessKey>> FindEnded(Host& host, std::set<ProcessKey> processes) {
  const Result<> trusted = co_await host.CheckPids();
  if (trusted || processes.empty()) co_return co_await host.FindEnded(std::move(processes));
  const Result<ProcessIdentity> daemon = co_await host.Resolve(ProcessKey{getpid()});
  std::set<ProcessKey> ended;
  for (const ProcessKey& key : processes) {
    if (!daemon || key.start <= daemon->key.start) continue;
    const Result<ProcessIdentity> process = co_await host.Resolve(key);
    if (process ? process->zombie : process.error().reason == Reason::kNotFound) ended.insert(key);
  }
  co_return ended;
}

}  // namespace

Async<> LeasePatrol::Follow() {
  Clock::time_point next_expiry;
  while (true) {
    if (Clock::now() >= next_expiry) {
      next_expiry = Clock::now() + kPeriod;
      co_await Expire();
    }
    book_->holds().StopIdleWorkers();
    for (const LeaseRecord* lease : node_->records.LeasesOn("")) {
      if (lease->state == State::kFailed || !tending_.insert(lease->gpu).second) continue;
      Spawn(node_->loop, [this, gpu = lease->gpu]() -> Async<> {
        const Result<> tended = co_await Tend(gpu);
        tending_.erase(gpu);
        co_return tended;
      });
    }
    co_await Sleep(kPeriodBeforeClaim);
    co_await book_->bell().Wait(NextRound());
  }
}

Deadline LeasePatrol::NextRound() const {
  const auto leases = node_->records.journal().leases | std::views::values;
  if (leases.empty() && !book_->holds().has_workers()) return kNoDeadline;
  const bool awaits_holder = std::ranges::any_of(leases, [](const LeaseRecord& lease) {
    return lease.state == State::kHeld && lease.has_holder();
  });
  return awaits_holder ? Clock::now() : Clock::now() + kPeriod;
}

asio::awaitable<void> LeasePatrol::Expire() {
  std::set<ProcessKey> processes;
  for (const LeaseRecord* lease : node_->records.LeasesOn(""))
    processes.insert_range(ProcessesOf(*lease));
  const std::set<ProcessKey> ended = co_await FindEnded(node_->host, std::move(processes));
  // The end of a suspended one counts once the suspender has seen it.
  const auto has_ended = [&](const ProcessKey& process) {
    return ended.contains(process) && node_->records.suspension(process) == nullptr;
  };
  for (const LeaseRecord* lease : node_->records.LeasesOn("")) {
    if (lease->state == State::kPending) continue;
    const bool lives =
        lease->state != State::kFailed && !std::ranges::all_of(ProcessesOf(*lease), has_ended);
    if (!lives && Clock::now() >= book_->ExpiryOf(*lease)) {
      book_->End(*lease, "has expired");
    } else {
      book_->Change(*lease,
                    [&](LeaseRecord& changed) { std::erase_if(changed.members, has_ended); });
    }
  }
  std::erase_if(exceeded_, [&](const std::string& id) { return !book_->Find(id); });
}

Async<> LeasePatrol::Tend(std::string gpu) {
  GK_CO_ASSIGN(const Room room, co_await node_->admission.Measure(gpu));
  co_await MeetHolders(*node_, *book_, room);
  ReportExcess(room);
  if (std::ranges::any_of(room.leases, &LeaseRecord::must_fit_again))
    GK_CO_TRY(co_await BookAgain(gpu));
  if (Clock::now() < std::max(start_ + kAgentGrace, next_hold_)) co_return Result<>();
  for (const LeaseRecord& lease : room.leases) {
    const LeaseRecord* current = book_->Current(lease);
    if (current == nullptr || !LacksHold(*current)) continue;
    const Result<> held = co_await HoldAgain(lease);
    current = book_->Current(lease);
    if (held || current == nullptr || !LacksHold(*current)) continue;
    if (held.error().reason == Reason::kOutOfMemory) {
      book_->Fail(lease, held.error());
      continue;
    }
    book_->Change(lease, [&](LeaseRecord& changed) { changed.error = held.error(); });
    next_hold_ = Clock::now() + kHoldRetry;
    co_return held;
  }
  co_return Result<>();
}

void LeasePatrol::ReportExcess(const Room& room) {
  const std::map<std::string, uint64_t> use = room.Use();
  for (const LeaseRecord& lease : room.leases) {
    if (use.at(lease.id) <= lease.size_bytes) {
      exceeded_.erase(lease.id);
    } else if (lease.state == State::kClaimed && exceeded_.insert(lease.id).second) {
      book_->AnnounceExcess(lease, use.at(lease.id));
    }
  }
}

Async<> LeasePatrol::HoldAgain(LeaseRecord lease) {
  GK_CO_ASSIGN(const Cleanup turn, co_await node_->admission.TakeTurn(lease.gpu));
  GK_CO_ASSIGN(Room room, co_await node_->admission.Measure(lease.gpu));
  if (lease.has_holder() && !room.traced) {
    co_return Fail(Reason::kBusy,
                   "The memory is booked but not held: the daemon cannot tell whether its holder "
                   "is among the GPU's processes.");
  }
  // The others that lack a hold are younger.
  std::erase_if(room.leases, LacksHold);
  if (const Shortage shortage = ToKeep(room, lease); shortage.shortfall_bytes > 0) {
    co_return FailWithShortage(
        shortage, std::format("Its memory was taken while the daemon was down. It needs {}",
                              FormatBytes(lease.size_bytes)));
  }
  co_return co_await book_->Hold(lease, room.memory.free_bytes);
}

Async<> LeasePatrol::BookAgain(std::string gpu) {
  GK_CO_ASSIGN(const Cleanup turn, co_await node_->admission.TakeTurn(gpu));
  GK_CO_ASSIGN(const Room room, co_await node_->admission.Measure(gpu));
  // The youngest gives way first. The next round sees to the others.
  const auto found = std::ranges::find_last_if(room.leases, &LeaseRecord::must_fit_again);
  if (found.empty()) co_return Result<>();
  const LeaseRecord& lease = found.front();
  book_->Change(lease, [](LeaseRecord& changed) { changed.must_fit_again = false; });
  const Shortage shortage = ToKeep(room, lease);
  if (lease.state == State::kClaimed && shortage.shortfall_bytes > 0 &&
      room.Use().at(lease.id) == 0) {
    const std::string need =
        std::format("Its holder ended while suspended, and others have the room. It needs {}",
                    FormatBytes(lease.size_bytes));
    book_->Fail(lease, FailWithShortage(shortage, need).error());
  }
  co_return Result<>();
}

}  // namespace gpukeeper
