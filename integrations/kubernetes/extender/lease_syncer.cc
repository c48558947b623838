#include "integrations/kubernetes/extender/lease_syncer.h"

#include <chrono>
#include <map>
#include <memory>
#include <ranges>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "integrations/kubernetes/api/pause.h"
#include "integrations/kubernetes/extender/pod_leases.h"

namespace gpukeeper::kubernetes {
namespace {

constexpr size_t kWorkers = 8;
constexpr std::chrono::seconds kRound{30};
constexpr std::chrono::seconds kRoundAfterFailure{5};
// A daemon that has restarted knows by then which leases it could hold again.
constexpr std::chrono::seconds kRecovery{3};

absl::Status DeleteUnused(const Client& daemon, const std::vector<v1::Lease>& leases) {
  absl::Status deleted;
  for (const v1::Lease& lease : leases)
    deleted.Update(DeleteLease(daemon, lease.name(), "its pod has ended, or is not bound here"));
  return deleted;
}

}  // namespace

LeaseSyncer::LeaseSyncer(const Fleet& fleet, const Informer<Pod>& pods, Binder& binder,
                         const PodQueue& pod_queue, WorkQueue& queue)
    : fleet_(&fleet), pods_(&pods), binder_(&binder), pod_queue_(&pod_queue), queue_(&queue) {
  threads_.emplace_back([this](const std::stop_token& stop) { Discover(stop); });
  for (size_t i = 0; i < kWorkers; ++i)
    threads_.emplace_back([this](const std::stop_token& stop) { Work(stop); });
}

void LeaseSyncer::Discover(const std::stop_token& stop) {
  std::set<std::string> instances;
  for (; !stop.stop_requested(); Pause(std::chrono::seconds(1), stop)) {
    if (!pods_->ready()) continue;
    binder_->Tidy();
    const auto by_node = std::make_shared<PodsByNode>();
    for (const auto& pod : pods_->All()) (*by_node)[pod->node].push_back(pod);
    pods_by_node_ = by_node;
    const std::set<std::string> before = std::exchange(instances, {});
    for (const Fleet::NodePtr& daemon : fleet_->Nodes()) {
      if (!daemon->live()) continue;
      instances.insert(daemon->state->instance_id());
      if (!before.contains(daemon->state->instance_id()))
        queue_->Schedule(daemon->name(), WorkQueue::Clock::now());
    }
  }
}

void LeaseSyncer::Work(const std::stop_token& stop) {
  for (std::string node; !(node = queue_->Take(stop)).empty(); queue_->Done(node)) {
    const Fleet::NodePtr daemon = fleet_->Find(node);
    if (!daemon || !pods_->ready()) continue;
    const absl::Status checked = daemon->live() ? Check(*daemon) : absl::AbortedError("");
    LOG_IF(WARNING, !checked.ok() && !absl::IsAborted(checked))
        << "The leases on " << node << " do not match its pods. " << checked.message();
    queue_->Schedule(node, WorkQueue::Clock::now() + (checked.ok() ? kRound : kRoundAfterFailure));
  }
}

absl::Status LeaseSyncer::Check(const FleetNode& daemon) {
  // The pods come first: one that is bound by then has its leases in the list.
  std::map<std::string, Informer<Pod>::Pointer> running;
  const std::shared_ptr<const PodsByNode> by_node = pods_by_node_;
  if (const auto listed = by_node->find(daemon.name()); listed != by_node->end()) {
    for (const auto& pod : listed->second) running[pod->uid] = pod;
  }
  ABSL_ASSIGN_OR_RETURN(const v1::ListLeasesResponse list, daemon.client.ListLeases({}));
  std::map<std::string, std::vector<v1::Lease>> leases;
  for (const std::string& uid : running | std::views::keys) leases.try_emplace(uid);
  for (const v1::Lease& lease : list.leases()) {
    if (!PodOf(lease).empty()) leases[PodOf(lease)].push_back(lease);
    if (lease.has_error() && lease.state() == v1::Lease::HELD)
      queue_->Schedule(daemon.name(), WorkQueue::Clock::now() + kRecovery);
  }
  absl::Status status;
  for (const auto& entry : leases) {
    const std::vector<v1::Lease>& own = entry.second;
    const auto pod = pods_->Find(entry.first);
    if (pod && pod->RunsOn(daemon.name())) {
      if (running.contains(pod->uid)) status.Update(KeepLeases(daemon.client, *pod, own));
    } else if (pod_queue_->HasPlace(entry.first, daemon.name())) {
      for (const v1::Lease& lease : own) status.Update(RenewLease(daemon.client, lease));
    } else if (!own.empty()) {
      status.Update(binder_->IfAbsent(entry.first, daemon.name(),
                                      [&] { return DeleteUnused(daemon.client, own); }));
    }
  }
  return status;
}

}  // namespace gpukeeper::kubernetes
