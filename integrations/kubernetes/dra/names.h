#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_NAMES_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_NAMES_H_

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "common/format.h"
#include "integrations/kubernetes/dra/files.pb.h"

namespace gpukeeper::kubernetes {

inline constexpr const char* kDriverName = "gpukeeper";
inline constexpr std::string_view kClaimLeasePrefix = "leases/claim-";
inline constexpr std::string_view kPlaceholderPrefix = "placeholder-";

// A device's name in a ResourceSlice must be in lower case. NVML's UUIDs are, but for "GPU" or
// "MIG".
inline std::string DeviceNameOf(const std::string& uuid) { return absl::AsciiStrToLower(uuid); }
inline std::string UuidOf(const Share& share) {
  const std::string_view name = share.device();
  return absl::AsciiStrToUpper(name.substr(0, 3)) +
         std::string(name.substr(std::min<size_t>(3, name.size())));
}

// What the names of a claim's leases begin with. Each ends with the number of its share.
inline std::string LeasePrefixOf(std::string_view claim_uid) {
  return std::format("{}{}-", kClaimLeasePrefix, claim_uid);
}
inline std::string LeaseNameOf(const ClaimRecord& claim, int share) {
  return LeasePrefixOf(claim.uid()) + std::to_string(share);
}

// "namespace/name".
inline std::string TitleOf(const ClaimRecord& claim) {
  return std::format("{}/{}", claim.namespace_name(), claim.name());
}

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_NAMES_H_
