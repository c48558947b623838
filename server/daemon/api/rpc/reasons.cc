#include "server/daemon/api/rpc/reasons.h"

namespace gpukeeper {

PublicReason Publicly(Reason reason) {
  using Code = absl::StatusCode;
  // clang-format off
  switch (reason) {
    case Reason::kInvalidArgument:      return {"INVALID_ARGUMENT",        Code::kInvalidArgument};
    case Reason::kOutOfRange:           return {"OUT_OF_RANGE",            Code::kOutOfRange};
    case Reason::kNotFound:             return {"NOT_FOUND",               Code::kNotFound};
    case Reason::kAlreadyExists:        return {"ALREADY_EXISTS",          Code::kAlreadyExists};
    case Reason::kInUse:                return {"IN_USE",                  Code::kFailedPrecondition};
    case Reason::kNotManaged:           return {"NOT_MANAGED",             Code::kFailedPrecondition};
    case Reason::kUnsupported:          return {"UNSUPPORTED",             Code::kFailedPrecondition};
    case Reason::kContextFailed:        return {"CONTEXT_FAILED",          Code::kFailedPrecondition};
    case Reason::kProcessFailed:        return {"PROCESS_FAILED",          Code::kFailedPrecondition};
    case Reason::kWrongComputeMode:     return {"WRONG_COMPUTE_MODE",      Code::kFailedPrecondition};
    case Reason::kNoAgent:              return {"NO_AGENT",                Code::kFailedPrecondition};
    case Reason::kUntrustedPid:         return {"UNTRUSTED_PID",           Code::kFailedPrecondition};
    case Reason::kNotSchedulable:       return {"NOT_SCHEDULABLE",         Code::kFailedPrecondition};
    case Reason::kLeaseFailed:          return {"LEASE_FAILED",            Code::kFailedPrecondition};
    case Reason::kNotSuspendable:       return {"NOT_SUSPENDABLE",         Code::kFailedPrecondition};
    case Reason::kSuspended:            return {"SUSPENDED",               Code::kFailedPrecondition};
    case Reason::kNotAllowedByWorkload: return {"NOT_ALLOWED_BY_WORKLOAD", Code::kPermissionDenied};
    case Reason::kAgentUnresponsive:    return {"AGENT_UNRESPONSIVE",      Code::kUnavailable};
    case Reason::kOutOfMemory:          return {"OUT_OF_MEMORY",           Code::kResourceExhausted};
    case Reason::kQuotaExceeded:        return {"QUOTA_EXCEEDED",          Code::kResourceExhausted};
    case Reason::kRoleRequired:         return {"ROLE_REQUIRED",           Code::kPermissionDenied};
    case Reason::kNotOwner:             return {"NOT_OWNER",               Code::kPermissionDenied};
    case Reason::kDeadlineExceeded:     return {"DEADLINE_EXCEEDED",       Code::kDeadlineExceeded};
    case Reason::kBusy:                 return {"BUSY",                    Code::kUnavailable};
    case Reason::kShuttingDown:         return {"SHUTTING_DOWN",           Code::kUnavailable};
    case Reason::kDeviceLost:           return {"DEVICE_LOST",             Code::kUnavailable};
    case Reason::kDeviceUnresponsive:   return {"DEVICE_UNRESPONSIVE",     Code::kUnavailable};
    case Reason::kNoDevice:             return {"NO_DEVICE",               Code::kUnavailable};
    case Reason::kDriverNotFound:       return {"DRIVER_NOT_FOUND",        Code::kUnavailable};
    case Reason::kDriverMismatch:       return {"DRIVER_MISMATCH",         Code::kUnavailable};
    case Reason::kDriverTooOld:         return {"DRIVER_TOO_OLD",          Code::kUnavailable};
    case Reason::kDriverSymbolMissing:  return {"DRIVER_SYMBOL_MISSING",   Code::kUnavailable};
    case Reason::kDriverAccessDenied:   return {"DRIVER_ACCESS_DENIED",    Code::kUnavailable};
    case Reason::kDriverAccessLost:     return {"DRIVER_ACCESS_LOST",      Code::kUnavailable};
    case Reason::kDriverDetached:       return {"DRIVER_DETACHED",         Code::kUnavailable};
    case Reason::kStorageFailed:        return {"STORAGE_FAILED",          Code::kInternal};
    case Reason::kWrongResult:          return {"WRONG_RESULT",            Code::kInternal};
    case Reason::kDriverError:          return {"DRIVER_ERROR",            Code::kInternal};
    case Reason::kInternal:             break;
  }
  // clang-format on
  return {"INTERNAL", Code::kInternal};
}

Reason ReasonNamed(std::string_view name) {
  for (unsigned number = 0; number <= std::to_underlying(Reason::kLast); ++number) {
    const auto reason = static_cast<Reason>(number);
    if (Publicly(reason).name == name) return reason;
  }
  return Reason::kInternal;
}

}  // namespace gpukeeper
