#include "integrations/kubernetes/dra/capacity.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/status/status_macros.h"
#include "integrations/kubernetes/dra/names.h"

namespace gpukeeper::kubernetes {

absl::StatusOr<DaemonState> DaemonState::Read(const Client& daemon) {
  const auto leases = daemon.AsyncListLeases({});
  DaemonState state;
  ABSL_ASSIGN_OR_RETURN(state.devices, daemon.ListDevices({}));
  ABSL_ASSIGN_OR_RETURN(state.leases, leases.Get());
  return state;
}

uint64_t DaemonState::CapacityOf(const v1::Device& device,
                                 const std::vector<ClaimStore::Pointer>& claims) const {
  std::map<std::string, const Share*> shares;
  for (const ClaimStore::Pointer& claim : claims) {
    for (int number = 0; number < claim->shares_size(); ++number)
      shares[LeaseNameOf(*claim, number)] = &claim->shares(number);
  }
  constexpr uint64_t kStep = 128 << 20;
  const v1::MemoryInfo& memory = device.memory();
  uint64_t bytes = memory.available_bytes();
  for (const v1::Lease& lease : leases.leases()) {
    if (lease.device() != device.name() || !shares.contains(lease.name()) ||
        lease.holder_suspended() || (!IsGranted(lease) && lease.state() != v1::Lease::PENDING))
      continue;
    bytes += std::max(lease.size_bytes() - std::min(lease.size_bytes(), lease.lent_bytes()),
                      std::ranges::contains(shares.at(lease.name())->allow(), "reclaim")
                          ? lease.used_bytes()
                          : 0);
  }
  return std::min(bytes, memory.free_bytes() + memory.used_bytes()) / kStep * kStep;
}

}  // namespace gpukeeper::kubernetes
