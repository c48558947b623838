#ifndef GPUKEEPER_CLIENT_LIB_FLEET_VIEW_H_
#define GPUKEEPER_CLIENT_LIB_FLEET_VIEW_H_

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "gpukeeper/fleet.h"

namespace gpukeeper::internal {

// What is known of a fleet's nodes. Thread-safe.
class FleetView {
 public:
  // Adds nodes that have not been heard of, and drops those not among `wanted`.
  void SetNodes(const std::map<std::string, Client>& wanted, absl::Status lookup_status);
  // These two ignore a node that has been dropped.
  void Hear(const std::string& address, const v1::WatchDevicesResponse& state);
  void Mark(const std::string& address, const absl::Status& why);

  std::vector<Fleet::NodePtr> Nodes() const;
  Fleet::NodePtr Find(const std::string& name) const;
  // Whether it has neither answered nor failed yet.
  bool IsAwaited(const std::string& address) const;
  bool WaitUntilComplete(std::chrono::nanoseconds timeout) const;
  absl::Status lookup_status() const;

 private:
  void Change(const std::string& address, const std::function<void(FleetNode&)>& change);
  void Unlist(const FleetNode& node);

  mutable std::mutex mutex_;
  mutable std::condition_variable completed_;
  // Each is replaced whole, so that readers need no lock.
  std::map<std::string, Fleet::NodePtr> by_address_;
  std::unordered_map<std::string, std::set<std::string>> addresses_by_name_;
  std::set<std::string> awaited_;
  std::optional<absl::Status> lookup_status_;
};

}  // namespace gpukeeper::internal

#endif  // GPUKEEPER_CLIENT_LIB_FLEET_VIEW_H_
