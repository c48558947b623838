#ifndef GPUKEEPER_CLIENT_EXTENDER_KEEPER_H_
#define GPUKEEPER_CLIENT_EXTENDER_KEEPER_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "client/extender/binder.h"

namespace gpukeeper::extender {

// The nodes whose leases are to be checked, each at its time. Thread-safe.
class Rounds {
 public:
  using Clock = std::chrono::steady_clock;

  // An earlier time that is set already stays.
  void Schedule(const std::string& node, Clock::time_point time);
  // Waits for a node that is due, which is given to no other caller until Done. Empty on `stop`.
  std::string Take(const std::stop_token& stop);
  void Done(const std::string& node);

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, Clock::time_point> times_;
  std::set<std::pair<Clock::time_point, std::string>> line_;
  std::set<std::string> taken_;
};

// Makes each node's leases match its pods: renews them, takes lapsed ones again, and deletes those
// of pods that have ended.
class Keeper {
 public:
  Keeper(const Fleet& fleet, const Mirror<Pod>& pods, Binder& binder, Rounds& rounds);

 private:
  using PodsByNode = std::map<std::string, std::vector<Mirror<Pod>::Pointer>>;

  // Finds daemons that are new, or back.
  void Scout(const std::stop_token& stop);
  void Work(const std::stop_token& stop);
  absl::Status Check(const FleetNode& daemon);

  const Fleet* fleet_;
  const Mirror<Pod>* pods_;
  Binder* binder_;
  Rounds* rounds_;
  // Up to a second old.
  std::atomic<std::shared_ptr<const PodsByNode>> pods_by_node_ =
      std::make_shared<const PodsByNode>();
  std::vector<std::jthread> threads_;
};

}  // namespace gpukeeper::extender

#endif  // GPUKEEPER_CLIENT_EXTENDER_KEEPER_H_
