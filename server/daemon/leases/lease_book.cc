#include "server/daemon/leases/lease_book.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <string_view>

#include "server/daemon/suspension/suspension_book.h"

namespace gpukeeper {
namespace {

using State = LeaseRecord::State;

// So that its owner finds out why.
constexpr std::chrono::seconds kFailuresStay{60};

std::string Describe(const LeaseRecord& lease) {
  if (lease.state == State::kPending) return "is waiting for room.";
  if (lease.state == State::kHeld) return "is held.";
  if (lease.state == State::kClaimed) return "is claimed.";
  return "has failed. " + lease.error.value_or(Error()).message;
}

}  // namespace

LeaseBook::LeaseBook(const Facilities& node) : node_(&node), holds_(node.loop, node.launcher) {
  for (const LeaseRecord* lease : node.records.LeasesOn("")) {
    Renew(*lease);
    if (lease->state == State::kPending) {
      Fail(*lease, {Reason::kLeaseFailed, "The daemon restarted while it made room. Ask again."});
    } else if (lease->state == State::kHeld) {
      Change(*lease, [](LeaseRecord& changed) {
        changed.error = {Reason::kBusy,
                         "The daemon has restarted, and does not hold the memory yet."};
      });
    }
  }
}

const LeaseRecord* LeaseBook::Current(const LeaseRecord& lease) const {
  const LeaseRecord* current = node_->records.lease(lease.id);
  return current != nullptr && current->token == lease.token ? current : nullptr;
}

Result<LeaseRecord> LeaseBook::Find(const std::string& id) const {
  const LeaseRecord* lease = node_->records.lease(id);
  if (lease != nullptr && !lease->tentative) return *lease;
  for (const LeaseRecord* part : node_->records.LeasesOn("")) {
    if (part->batch_id != id) continue;
    return gpukeeper::Fail(Reason::kNotFound, "{} is a batch. Name each of its leases, such as {}.",
                           Quoted(id), part->id);
  }
  return gpukeeper::Fail(Reason::kNotFound, "There is no lease {}. It may have expired.",
                         Quoted(id));
}

Clock::time_point LeaseBook::ExpiryOf(const LeaseRecord& lease) const {
  const auto renewal = renewals_.find(lease.token);
  const bool runs = renewal != renewals_.end() && lease.state != State::kPending;
  return (runs ? renewal->second : Clock::now()) +
         (lease.state == State::kFailed ? std::max<Clock::duration>(lease.ttl, kFailuresStay)
                                        : lease.ttl);
}

void LeaseBook::Add(const LeaseRecord& lease) {
  node_->records.Put(lease);
  if (!lease.tentative) Announce(NodeEvent::Kind::kLeaseChanged, lease, Describe(lease));
  bell_.Ring();
}

void LeaseBook::Change(const LeaseRecord& lease, const std::function<void(LeaseRecord&)>& change) {
  const LeaseRecord* before = Current(lease);
  if (before == nullptr) return;
  LeaseRecord after = *before;
  change(after);
  if (after == *before) return;
  const bool has_new_state = after.state != before->state;
  node_->records.Put(after);
  if (has_new_state) Announce(NodeEvent::Kind::kLeaseChanged, after, Describe(after));
  bell_.Ring();
}

void LeaseBook::Renew(const LeaseRecord& lease) {
  if (Current(lease) != nullptr) renewals_[lease.token] = Clock::now();
}

void LeaseBook::AddMember(const LeaseRecord& lease, const ProcessKey& process) {
  Change(lease, [&](LeaseRecord& changed) {
    if (changed.state != State::kFailed && changed.members.size() < kMaxMembers)
      changed.members.insert(process);
  });
}

Async<> LeaseBook::Hold(LeaseRecord lease, uint64_t free_bytes) {
  const auto wants_hold = [&] {
    const LeaseRecord* current = Current(lease);
    return current != nullptr && current->state <= State::kHeld && current->members.empty();
  };
  if (!wants_hold()) co_return Result<>();
  const Promise<> settled = taking_[lease.token];
  const Result<uint64_t> bytes = co_await holds_.Take(lease, free_bytes);
  taking_.erase(lease.token);
  if (!wants_hold()) {
    const Result<> released = co_await Release(lease).Wait(Clock::now() + Gpu::kPatience);
    settled.Resolve(released);
    co_return released;
  }
  settled.Resolve({});
  GK_CO_TRY(bytes);
  Change(lease, [&](LeaseRecord& changed) {
    changed.held_bytes = *bytes;
    changed.error.reset();
  });
  co_return Result<>();
}

Promise<> LeaseBook::Release(const LeaseRecord& lease) {
  const auto taking = taking_.find(lease.token);
  return taking != taking_.end() ? taking->second : holds_.Release(lease);
}

Promise<> LeaseBook::Claim(const LeaseRecord& lease) {
  Change(lease, [](LeaseRecord& changed) {
    if (changed.state == State::kFailed) return;
    if (changed.state == State::kHeld) changed.state = State::kClaimed;
    changed.held_bytes.reset();
    changed.error.reset();
  });
  return Release(lease);
}

Promise<> LeaseBook::Fail(const LeaseRecord& lease, const Error& error) {
  const LeaseRecord* current = Current(lease);
  if (current == nullptr || current->tentative) return End(lease, "");
  Renew(lease);
  CallBackSuspended(*node_, lease.id);
  Change(lease, [&](LeaseRecord& changed) {
    changed.state = State::kFailed;
    changed.held_bytes.reset();
    changed.error = error;
  });
  return Release(lease);
}

Promise<> LeaseBook::End(const LeaseRecord& lease, std::string_view how) {
  const Promise<> released = Release(lease);
  const LeaseRecord* current = Current(lease);
  if (current == nullptr) return released;
  LeaseRecord ended = *current;
  ended.state = State::kEnded;
  ended.error.reset();
  renewals_.erase(ended.token);
  node_->records.EraseLease(ended.id);
  CallBackSuspended(*node_, ended.id);
  if (!ended.tentative) Announce(NodeEvent::Kind::kLeaseChanged, ended, std::format("{}.", how));
  return released;
}

void LeaseBook::AnnounceExcess(const LeaseRecord& lease, uint64_t used_bytes) const {
  Announce(NodeEvent::Kind::kLeaseExceeded, lease,
           std::format("is exceeded: its holder uses {}.", FormatBytes(used_bytes)));
}

void LeaseBook::Announce(NodeEvent::Kind kind, LeaseRecord lease, std::string_view what) const {
  lease.token.clear();
  node_->events.Add(
      {.kind = kind,
       .gpu = lease.gpu,
       .parent = node_->inventory.ParentOf(lease.gpu),
       .message = std::format("Lease {} of {} {}", lease.id, FormatBytes(lease.size_bytes), what),
       .detail = lease,
       .error = lease.error});
}

}  // namespace gpukeeper
