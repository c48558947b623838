#include "server/daemon/store/records.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/log/log.h"

namespace gpukeeper {

namespace {

// A tentative lease is stored as granted, so that the disk works while the driver makes its hold.
// After a crash it is like any lease whose reply was lost.
LeaseRecord AsStored(LeaseRecord lease) {
  if (std::exchange(lease.tentative, false)) lease.state = lease.GrantedState();
  lease.held_bytes.reset();
  lease.gated.clear();
  lease.ungated.clear();
  lease.set_aside.clear();
  lease.told_refusals = 0;
  lease.is_exceeded = lease.is_over_limit = false;
  return lease;
}

SuspensionRecord AsStored(SuspensionRecord suspension) {
  suspension.frozen = true;
  suspension.wanted = false;
  suspension.verified = false;
  suspension.has_gate = false;
  return suspension;
}

}  // namespace

Records::Records(Loop& loop, StateFile store)
    : node_(store.contents().node),
      journal_(store.contents().journal),
      store_(std::make_shared<StateFile>(std::move(store))),
      thread_(loop) {
  last_write_.Resolve({});
}

Async<> Records::Run() {
  while (true) {
    co_await wakeup_.Wait(NextTick(std::chrono::seconds(last_result_ ? 5 : 1)));
    unsaved_ = false;
    last_write_ = std::exchange(next_write_, {});
    std::optional<NodeRecord> node;
    if (std::exchange(node_unsaved_, false)) node = node_;
    JournalChanges entries = std::exchange(unsaved_entries_, {});
    const SharedFuture<> write =
        thread_.Run([store = store_, node, entries] { return store->Save(node, entries); });
    const Result<> written = co_await write.Wait(kNoDeadline);
    if (!written) {
      unsaved_ = true;
      node_unsaved_ |= node.has_value();
      // A merge keeps the entries that have changed again meanwhile.
      unsaved_entries_.leases.merge(entries.leases);
      unsaved_entries_.suspensions.merge(entries.suspensions);
      unsaved_entries_.queue.merge(entries.queue);
      LOG_IF(ERROR, written != last_result_) << written.error().message;
    }
    LOG_IF(INFO, written && !last_result_) << "The state file can be written again.";
    last_result_ = written;
    last_write_.Resolve(written);
  }
}

Result<> Records::status() const {
  constexpr std::chrono::seconds kMaxWriteTime{10};
  if (thread_.delay() < kMaxWriteTime) return last_result_;
  return Fail(Reason::kStorageFailed,
              "A write of the state file has taken over {}. Check the disk.", kMaxWriteTime);
}

const DeviceRecord& Records::device(const std::string& uuid) const {
  static const DeviceRecord kNone;
  const auto found = node_.devices.find(uuid);
  return found == node_.devices.end() ? kNone : found->second;
}

void Records::Change(const std::function<void(NodeRecord&)>& change) {
  const NodeRecord before = node_;
  change(node_);
  std::erase_if(node_.devices, [](const auto& entry) { return !entry.second.worth_keeping(); });
  if (node_ == before) return;
  node_unsaved_ = true;
  WriteSoon();
  listeners_.Notify();
}

const LeaseRecord* Records::lease(const std::string& id) const {
  const auto found = journal_.leases.find(id);
  return found == journal_.leases.end() ? nullptr : &found->second;
}

const SuspensionRecord* Records::suspension(const ProcessKey& process) const {
  const auto found = journal_.suspensions.find(process);
  return found == journal_.suspensions.end() ? nullptr : &found->second;
}

const QueuedRequest* Records::queued(const std::string& id) const {
  // A batch's first lease ends in "-0".
  for (const std::string& first : {id, id.substr(0, id.rfind('-')) + "-0"}) {
    const auto found = journal_.queue.find(first);
    if (found != journal_.queue.end() && std::ranges::contains(found->second.request.ids, id))
      return &found->second;
  }
  return nullptr;
}

std::vector<const LeaseRecord*> Records::LeasesOn(const std::string& gpu) const {
  std::vector<const LeaseRecord*> leases;
  for (const LeaseRecord& lease : journal_.leases | std::views::values) {
    if (gpu.empty() || gpu == lease.gpu) leases.push_back(&lease);
  }
  std::ranges::stable_sort(leases, {}, &LeaseRecord::create_time);
  return leases;
}

void Records::Put(const LeaseRecord& lease) {
  const LeaseRecord before = std::exchange(journal_.leases[lease.id], lease);
  if (before == lease) return;
  journal_listeners_.Notify();
  if (AsStored(before) == AsStored(lease)) return;
  unsaved_entries_.leases[lease.id] = AsStored(lease);
  WriteSoon();
}

void Records::Put(const SuspensionRecord& suspension) {
  if (std::exchange(journal_.suspensions[suspension.process], suspension) == suspension) return;
  journal_listeners_.Notify();
  unsaved_entries_.suspensions[suspension.process] = AsStored(suspension);
  WriteSoon();
}

void Records::Put(const QueuedRequest& queued) {
  QueuedRequest& stored = journal_.queue[queued.id()] = queued;
  stored.request.may_wait = false;
  unsaved_entries_.queue[stored.id()] = stored;
  journal_listeners_.Notify();
  WriteSoon();
}

void Records::EraseQueued(const std::string& first_id) {
  const auto erased = journal_.queue.extract(first_id);
  if (erased.empty()) return;
  journal_listeners_.Notify();
  unsaved_entries_.queue[erased.key()].reset();
  WriteSoon();
}

void Records::EraseLease(const std::string& id) {
  const auto erased = journal_.leases.extract(id);
  if (erased.empty()) return;
  journal_listeners_.Notify();
  unsaved_entries_.leases[id].reset();
  WriteSoon();
}

void Records::EraseSuspension(const ProcessKey& process) {
  const auto erased = journal_.suspensions.extract(process);
  if (erased.empty()) return;
  journal_listeners_.Notify();
  unsaved_entries_.suspensions[process].reset();
  WriteSoon();
}

void Records::WriteSoon() {
  unsaved_ = true;
  wakeup_.Notify();
}

SharedFuture<> Records::Saved() {
  if (!unsaved_) return last_write_;
  wakeup_.Notify();
  return next_write_;
}

}  // namespace gpukeeper
