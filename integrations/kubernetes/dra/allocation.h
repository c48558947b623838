#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_ALLOCATION_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_ALLOCATION_H_

#include <string>
#include <vector>

#include "integrations/kubernetes/api/json.h"
#include "integrations/kubernetes/dra/files.pb.h"

namespace gpukeeper::kubernetes {

// The results of a ResourceClaim's allocation that are this driver's on this node. One that is for
// a whole device has a size of 0. Limit, priority, consent and token are left out.
std::vector<Share> SharesIn(const Json& claim, const std::string& node);

// The memory that the claim's spec asks for in a share's request. 0 if it names none.
uint64_t RequestedBytesOf(const Json& claim, const Share& share);

// Whether both are the same results of the same allocation.
bool IsSameAllocation(const ClaimRecord& record, const std::vector<Share>& shares);

// Gives a share that has its size what the class's and the claim's parameters say. docs/dra.md has
// the rules. INVALID_ARGUMENT if one is malformed, or goes beyond what the class allows.
absl::Status ApplyParameters(const Json& claim, Share& share);

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_ALLOCATION_H_
