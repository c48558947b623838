#ifndef GPUKEEPER_SERVER_DAEMON_API_NAMES_H_
#define GPUKEEPER_SERVER_DAEMON_API_NAMES_H_

#include <string>
#include <string_view>

#include "core/base/error.h"

namespace gpukeeper {

// The parts of a resource name, as the caller wrote them.
struct ResourceName {
  // A device, a process or a lease.
  std::string root;
  std::string context;
  // A pool's or a buffer's id.
  std::string id;
};

// The forms of a name. Capitals stand for its parts.
inline constexpr std::string_view kDeviceForm = "devices/DEVICE";
inline constexpr std::string_view kProcessForm = "processes/PID";
inline constexpr std::string_view kLeaseForm = "leases/LEASE";
inline constexpr std::string_view kContextForm = "devices/DEVICE/contexts/CONTEXT";
inline constexpr std::string_view kLimitsForm = "devices/DEVICE/contexts/CONTEXT/limits";
inline constexpr std::string_view kPoolForm = "devices/DEVICE/contexts/CONTEXT/pools/POOL";
inline constexpr std::string_view kBufferForm = "devices/DEVICE/contexts/CONTEXT/buffers/BUFFER";

// `field` is the request's field, for the error message.
Result<ResourceName> ParseName(std::string_view field, std::string_view text,
                               std::string_view form);
std::string FormatName(std::string_view form, const ResourceName& name);

// Checks the id that a caller chose for a new `kind` of resource, or makes one up if it is empty.
Result<std::string> NewId(std::string_view kind, std::string_view chosen);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_NAMES_H_
