#include "client/lib/fleet_view.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <ranges>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace gpukeeper::internal {

void FleetView::SetNodes(const std::map<std::string, Client>& wanted, absl::Status lookup_status) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(by_address_, [&](const auto& entry) {
    if (wanted.contains(entry.first)) return false;
    Unlist(*entry.second);
    awaited_.erase(entry.first);
    return true;
  });
  for (const auto& [address, client] : wanted) {
    if (by_address_.contains(address)) continue;
    by_address_[address] = std::make_shared<FleetNode>(
        address, client,
        MakeError(absl::StatusCode::kUnavailable, "It has not answered yet.", kCannotConnect));
    awaited_.insert(address);
  }
  lookup_status_ = std::move(lookup_status);
  completed_.notify_all();
}

void FleetView::Hear(const std::string& address, const v1::WatchDevicesResponse& state) {
  const auto copy = std::make_shared<const v1::WatchDevicesResponse>(state);
  Change(address, [&](FleetNode& node) {
    node.status = absl::OkStatus();
    node.state = copy;
    node.heard = std::chrono::steady_clock::now();
  });
}

void FleetView::Mark(const std::string& address, const absl::Status& why) {
  Change(address, [&](FleetNode& node) { node.status = why; });
}

void FleetView::Change(const std::string& address, const std::function<void(FleetNode&)>& change) {
  // Freed after the lock.
  Fleet::NodePtr before;
  const std::scoped_lock lock(mutex_);
  const auto found = by_address_.find(address);
  if (found == by_address_.end()) return;
  const auto after = std::make_shared<FleetNode>(*found->second);
  change(*after);
  before = std::exchange(found->second, after);
  if (before->name() != after->name()) Unlist(*before);
  addresses_by_name_[after->name()].insert(address);
  if (awaited_.erase(address) > 0 && awaited_.empty()) completed_.notify_all();
}

void FleetView::Unlist(const FleetNode& node) {
  std::set<std::string>& addresses = addresses_by_name_[node.name()];
  addresses.erase(node.address);
  if (addresses.empty()) addresses_by_name_.erase(node.name());
}

std::vector<Fleet::NodePtr> FleetView::Nodes() const {
  const std::scoped_lock lock(mutex_);
  return by_address_ | std::views::values | std::ranges::to<std::vector>();
}

Fleet::NodePtr FleetView::Find(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto addresses = addresses_by_name_.find(name);
  if (addresses == addresses_by_name_.end()) return nullptr;
  return by_address_.at(std::ranges::max(addresses->second, {}, [&](const std::string& address) {
    const FleetNode& node = *by_address_.at(address);
    return std::pair(node.live(), node.heard);
  }));
}

bool FleetView::IsAwaited(const std::string& address) const {
  const std::scoped_lock lock(mutex_);
  return awaited_.contains(address);
}

bool FleetView::WaitUntilComplete(std::chrono::nanoseconds timeout) const {
  std::unique_lock lock(mutex_);
  return completed_.wait_for(lock, timeout, [&] { return lookup_status_ && awaited_.empty(); });
}

absl::Status FleetView::lookup_status() const {
  const std::scoped_lock lock(mutex_);
  return lookup_status_.value_or(
      MakeError(absl::StatusCode::kUnavailable, "The lookup has not ended.", kCannotConnect));
}

}  // namespace gpukeeper::internal
