#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_CAPACITY_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_CAPACITY_H_

#include <cstdint>
#include <vector>

#include "gpukeeper/client.h"
#include "integrations/kubernetes/dra/claim_store.h"

namespace gpukeeper::kubernetes {

// What the daemon said at one time.
struct DaemonState {
  static absl::StatusOr<DaemonState> Read(const Client& daemon);

  // What claims can have of a device together: all that is neither used nor leased outside the
  // prepared `claims`, rounded down to 128 MiB. What one uses above its lease is outside, unless it
  // allows reclaim.
  uint64_t CapacityOf(const v1::Device& device,
                      const std::vector<ClaimStore::Pointer>& claims) const;

  v1::ListDevicesResponse devices;
  v1::ListLeasesResponse leases;
};

inline bool IsGranted(const v1::Lease& lease) {
  return lease.state() == v1::Lease::HELD || lease.state() == v1::Lease::CLAIMED;
}

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_CAPACITY_H_
