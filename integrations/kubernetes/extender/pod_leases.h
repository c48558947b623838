#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_POD_LEASES_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_POD_LEASES_H_

#include <chrono>
#include <string>
#include <vector>

#include "integrations/kubernetes/extender/pod.h"

namespace gpukeeper::kubernetes {

// A pod's leases on its node's daemon. They are known by their ids alone, so the extender stores
// nothing.

// How long a pod with no process at all, as while its image is pulled, keeps its memory while the
// extender is down. It is the longest that the daemon allows.
inline constexpr std::chrono::seconds kLeaseTtl = std::chrono::hours(24);

// The UID of the pod that the extender made it for. Empty for anyone else's.
std::string PodOf(const v1::Lease& lease);

// All or none, after reclaiming if need be. Returns the devices' UUIDs. The pod must ask.
absl::StatusOr<std::vector<std::string>> TakeLeases(const FleetNode& daemon, const Pod& pod);

// Puts the leases of a pod that asks into the daemon's queue. TakeLeases finds them there.
absl::Status QueueLeases(const Client& daemon, const Pod& pod);
// All of a pod's leave the queue together.
Future<v1::Lease> GetFirstLease(const Client& daemon, const Pod& pod);

absl::Status RenewLease(const Client& daemon, const v1::Lease& lease);
// Renews the leases of a bound pod, and takes again those that have lapsed or failed. `existing` is
// what the daemon has for it.
absl::Status KeepLeases(const Client& daemon, const Pod& pod,
                        const std::vector<v1::Lease>& existing);

absl::Status DeleteLease(const Client& daemon, const std::string& name, const std::string& reason);
// For a pod that asks.
absl::Status DeleteLeases(const Client& daemon, const Pod& pod, const std::string& reason);

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_POD_LEASES_H_
