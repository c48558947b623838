#include "integrations/kubernetes/dra/allocation.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "common/limits.h"
#include "common/permissions.h"
#include "common/units.h"
#include "integrations/kubernetes/api/quantity.h"
#include "integrations/kubernetes/api/spelling.h"
#include "integrations/kubernetes/dra/names.h"

namespace gpukeeper::kubernetes {
namespace {

constexpr uint64_t kSmallestShare = 64 << 20;

// A class's, or a claim's.
struct Parameters {
  std::optional<uint64_t> limit_bytes;
  std::optional<int32_t> priority;
  std::optional<int32_t> max_priority;
  std::set<Permission> allow;
};

absl::Status BadParameter(const std::string& key, const std::string& problem) {
  return absl::InvalidArgumentError(
      std::format("parameter {:.40}: {:.200}{}", key, problem, problem.ends_with('?') ? "" : "."));
}

absl::StatusOr<int32_t> PriorityIn(const std::string& key, const Json& value) {
  int32_t priority = 0;
  if (absl::SimpleAtoi(value.Describe(), &priority) && priority >= -kMaxPriority &&
      priority <= kMaxPriority)
    return priority;
  return BadParameter(key, std::format("it must be a whole number from -{0} to {0}, but is {1}",
                                       kMaxPriority, value.Describe()));
}

// A list, or text as for GPUKEEPER_ALLOW.
absl::StatusOr<std::set<Permission>> PermissionsIn(const Json& value) {
  std::string text = value.Describe() == "[]" || !value.items().empty() ? "" : value.Describe();
  for (const Json& item : value.items()) text += item.Describe() + ",";
  const Permissions permissions = Permissions::Parse(text);
  if (permissions.unknown.empty()) return permissions.granted;
  return BadParameter("allow",
                      std::format("'{:.40}' cannot be allowed; give any of {}, or none alone",
                                  permissions.unknown[0], absl::StrJoin(kPermissionNames, ", ")));
}

absl::Status ReadParameters(const Json& object, Parameters& parameters) {
  for (const std::string& key : object.keys()) {
    const Json value = object[key];
    if (key == "apiVersion" || key == "kind" || !value.exists()) continue;
    if (key == "limit") {
      const auto bytes = ParseLimit(value.Describe());
      if (!bytes) return BadParameter(key, bytes.error());
      parameters.limit_bytes = *bytes;
    } else if (key == "priority") {
      ABSL_ASSIGN_OR_RETURN(parameters.priority, PriorityIn(key, value));
    } else if (key == "maxPriority") {
      ABSL_ASSIGN_OR_RETURN(parameters.max_priority, PriorityIn(key, value));
    } else if (key == "allow") {
      ABSL_ASSIGN_OR_RETURN(parameters.allow, PermissionsIn(value));
    } else {
      return BadParameter(
          key, "it is unknown; there are limit, allow, priority and, for a class, maxPriority");
    }
  }
  return absl::OkStatus();
}

// Of a share's request "main/alternative", an entry may name the whole or the first part.
bool AppliesTo(const Json& config, const Share& share) {
  const std::vector<Json> requests = config["requests"].items();
  return config["opaque"]["driver"].text() == kDriverName &&
         (requests.empty() || std::ranges::any_of(requests, [&](const Json& request) {
            return share.request() == request.text() ||
                   share.request().starts_with(request.text() + "/");
          }));
}

// The scheduler writes each entry's source, which a tenant therefore cannot forge.
absl::StatusOr<Parameters> ParametersFrom(const Json& claim, const Share& share, bool from_class) {
  Parameters parameters;
  for (const Json& config : claim["status"]["allocation"]["devices"]["config"].items()) {
    if (const std::string driver = config["opaque"]["driver"].text();
        driver != kDriverName && LooksLikeOurs(driver))
      return absl::InvalidArgumentError(std::format(
          "The parameters for the driver {} would be ignored. Write {}.", driver, kDriverName));
    if (!AppliesTo(config, share) || (config["source"].text() == "FromClass") != from_class)
      continue;
    if (const absl::Status read = ReadParameters(config["opaque"]["parameters"], parameters);
        !read.ok())
      return absl::InvalidArgumentError(
          std::format("The {}'s {}", from_class ? "DeviceClass" : "claim", read.message()));
  }
  return parameters;
}

absl::Status SetPriority(const Parameters& of_class, const Parameters& own, Share& share) {
  if (own.max_priority)
    return absl::InvalidArgumentError("Only a DeviceClass can set maxPriority.");
  const int32_t ceiling = of_class.max_priority.value_or(of_class.priority.value_or(0));
  if (own.priority > ceiling)
    return absl::InvalidArgumentError(
        std::format("The claim asks for priority {}, but its DeviceClass allows {} at most.",
                    own.priority.value_or(0), ceiling));
  share.set_priority(own.priority.value_or(std::min(of_class.priority.value_or(0), ceiling)));
  return absl::OkStatus();
}

absl::Status SetLimit(const Parameters& of_class, const Parameters& own, Share& share) {
  const uint64_t size = share.size_bytes();
  const uint64_t class_limit = std::max(size, of_class.limit_bytes.value_or(0));
  // The scheduler has rounded the size up.
  constexpr uint64_t kRounding = 2 << 20;
  if (own.limit_bytes && *own.limit_bytes <= size - kRounding)
    return absl::InvalidArgumentError(
        std::format("The claim's limit of {} is below its memory of {}.",
                    FormatBytes(*own.limit_bytes), FormatBytes(size)));
  if (of_class.limit_bytes && own.limit_bytes > class_limit)
    return absl::InvalidArgumentError(
        std::format("The claim's limit is above the {} that its DeviceClass allows.",
                    FormatBytes(class_limit)));
  share.set_limit_bytes(std::max(size, own.limit_bytes.value_or(class_limit)));
  return absl::OkStatus();
}

}  // namespace

std::vector<Share> SharesIn(const Json& claim, const std::string& node) {
  std::vector<Share> shares;
  for (const Json& result : claim["status"]["allocation"]["devices"]["results"].items()) {
    if (result["driver"].text() != kDriverName || result["pool"].text() != node) continue;
    Share& share = shares.emplace_back();
    share.set_request(result["request"].text());
    share.set_device(result["device"].text());
    share.set_share_id(result["shareID"].text());
    share.set_admin_access(result["adminAccess"].is_true());
    if (const Json memory = result["consumedCapacity"]["memory"]; memory.exists())
      share.set_size_bytes(std::max<uint64_t>(ParseQuantity(memory.text()).value_or(0), 1));
  }
  return shares;
}

uint64_t RequestedBytesOf(const Json& claim, const Share& share) {
  const auto memory_in = [](const Json& request) {
    return ParseQuantity(request["capacity"]["requests"]["memory"].text()).value_or(0);
  };
  for (const Json& request : claim["spec"]["devices"]["requests"].items()) {
    const std::string name = request["name"].text();
    if (share.request() == name) return memory_in(request["exactly"]);
    for (const Json& alternative : request["firstAvailable"].items()) {
      if (share.request() == name + "/" + alternative["name"].text()) return memory_in(alternative);
    }
  }
  return 0;
}

bool IsSameAllocation(const ClaimRecord& record, const std::vector<Share>& shares) {
  return std::ranges::equal(record.shares(), shares, [](const Share& one, const Share& other) {
    return one.request() == other.request() && one.device() == other.device() &&
           one.share_id() == other.share_id();
  });
}

absl::Status ApplyParameters(const Json& claim, Share& share) {
  if (share.size_bytes() < kSmallestShare)
    return absl::InvalidArgumentError(
        std::format("Request {} asks for {} of memory, which is too small for a CUDA context. "
                    "Write it as in 8Gi.",
                    share.request(), FormatBytes(RequestedBytesOf(claim, share))));
  ABSL_ASSIGN_OR_RETURN(Parameters of_class, ParametersFrom(claim, share, /*from_class=*/true));
  ABSL_ASSIGN_OR_RETURN(const Parameters own, ParametersFrom(claim, share, /*from_class=*/false));
  ABSL_RETURN_IF_ERROR(SetPriority(of_class, own, share));
  ABSL_RETURN_IF_ERROR(SetLimit(of_class, own, share));
  of_class.allow.insert_range(own.allow);
  for (const Permission permission : of_class.allow)
    share.add_allow(kPermissionNames.at(static_cast<size_t>(permission)));
  return absl::OkStatus();
}

}  // namespace gpukeeper::kubernetes
