#include "server/agent/hooks/allocation_wait.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <ranges>
#include <thread>

#include "core/base/bytes.h"
#include "server/agent/hooks/accounts.h"
#include "server/agent/hooks/caller.h"
#include "server/agent/hooks/headroom.h"
#include "server/agent/hooks/sharing.h"
#include "server/agent/options.h"
#include "server/agent/quiet_thread.h"
#include "server/agent/ranks.h"

namespace gpukeeper::agent {
namespace {

using WaitClock = RoomRequest::Clock;

// A daemon that is restarting is back by then.
constexpr std::chrono::seconds kMaxSilence{5};
constexpr std::chrono::milliseconds kMaxGapOfNews{1500};
// Most memory that is taken from a hold comes back within this time, with no help.
constexpr std::chrono::milliseconds kBriefWait{100};
// The driver may refuse the last MiB that it shows as free, so each new request asks for this more.
constexpr uint64_t kMoreAfterGrant = 16 * kMiB;
constexpr int kMaxGrants = 3;

std::atomic<int> waiting_allocations = 0;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is a constant.
constinit std::atomic<WaitClock::time_point> no_waits_until;

// PyTorch tries a refused allocation again, which must not begin a second wait.
void RefuseWaitsBriefly() { no_waits_until = WaitClock::now() + std::chrono::seconds(1); }

bool CouldSleep() {
  if (!CheckHasNoPeers() || HowMemoryIsShared() != nullptr) return false;
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  return !accounts.has_managed_memory &&
         std::ranges::count_if(accounts.gpus | std::views::values, &GpuAccount::used_bytes) <= 1;
}

std::optional<std::chrono::milliseconds> MaxWait() {
  const auto& wait = Options::Get().max_wait;
  if (wait) return *wait;
  static std::atomic_flag has_told;
  if (!has_told.test_and_set()) TellUser("GPUKEEPER_WAIT is ignored: " + wait.error() + ".");
  return std::nullopt;
}

}  // namespace

bool AllocationWait::can_ask() const {
  // The driver's and the agent's own threads do suspensions, which must wait for nobody.
  return !lacks_daemon_ && !has_given_up_ && IsJobsThread();
}

bool AllocationWait::Pause(const std::optional<wire::AskForRoomT>& need, bool repeats) {
  if (std::exchange(is_granted_, false)) {
    request_.Withdraw();
    ++grants_;
  }
  // A daemon that has just started may have refused it.
  if (need && need->is_guaranteed && WaitClock::now() - gave_up_at_ >= std::chrono::seconds(1))
    has_given_up_ = false;
  const bool is_brief = repeats && need && need->is_leased && request_.age() < kBriefWait;
  if (need && !is_brief && (can_ask() || (lacks_daemon_ && !has_given_up_))) {
    if (!need->is_guaranteed && WaitClock::now() < no_waits_until.load()) return false;
    // Otherwise it would take the caches of a job that is being suspended for it, which then waits
    // too.
    while (AwaitDaemon(*need, repeats)) {
      if (need->is_leased || !is_with_daemon_) return true;
    }
    return false;
  }
  if (repeats) std::this_thread::sleep_for(kRoomPollPeriod);
  return repeats;
}

bool AllocationWait::AwaitDaemon(wire::AskForRoomT ask, bool repeats) {
  if (!can_sleep_) {
    can_sleep_ = CouldSleep();
    ++waiting_allocations;
    counted_ = Cleanup([] { --waiting_allocations; });
  }
  const std::optional<std::chrono::milliseconds> max_wait = MaxWait();
  const bool is_patient = ask.is_guaranteed || ask.has_lent || max_wait.has_value();
  ask.bytes = SaturatingAdd(ask.bytes, std::min(grants_, kMaxGrants - 1) * kMoreAfterGrant);
  ask.may_wait = max_wait.has_value();
  ask.can_sleep = *can_sleep_;
  if (grants_ >= kMaxGrants && !is_patient) {
    has_given_up_ = true;
    return repeats;
  }
  const std::chrono::milliseconds period = repeats ? kRoomPollPeriod : kBriefWait;
  const std::optional<wire::RoomState> state = request_.Await(ask, period);
  is_granted_ = state == wire::RoomState::Granted;
  was_queued_ |= state == wire::RoomState::Queued;
  const bool is_silent = request_.silence() >= kMaxSilence;
  lacks_daemon_ = !state || is_silent;
  is_with_daemon_ =
      state && *state <= wire::RoomState::Queued && request_.silence() < kMaxGapOfNews;
  const bool is_over = (state == wire::RoomState::Queued || grants_ >= kMaxGrants) && max_wait &&
                       request_.age() >= *max_wait;
  if (state == wire::RoomState::Cancelled || ((is_over || is_silent) && !ask.is_guaranteed)) {
    RefuseWaitsBriefly();
    return false;
  }
  has_given_up_ = state == wire::RoomState::Refused || (!state && !is_patient && !was_queued_);
  if (has_given_up_) {
    gave_up_at_ = WaitClock::now();
    request_.Withdraw();
    // What a lease has lent may be free, which the next try finds out.
    return repeats || ask.is_leased;
  }
  if (!state || (is_granted_ && grants_ >= kMaxGrants)) std::this_thread::sleep_for(period);
  return true;
}

std::unexpected<Error> FailWithWaitForRoom() {
  return Fail(Reason::kBusy,
              "An allocation of the process waits for room, and blocks its other CUDA calls. "
              "'gpukeeper queue' says why.");
}

bool IsWaitingForRoom() {
  const WaitClock::time_point end = WaitClock::now() + kBriefWait;
  while (waiting_allocations > 0 && WaitClock::now() < end)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return waiting_allocations > 0;
}

}  // namespace gpukeeper::agent
