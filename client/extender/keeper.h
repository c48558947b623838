#ifndef GPUKEEPER_CLIENT_EXTENDER_KEEPER_H_
#define GPUKEEPER_CLIENT_EXTENDER_KEEPER_H_

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "client/extender/binder.h"
#include "client/extender/rounds.h"

namespace gpukeeper::extender {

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
