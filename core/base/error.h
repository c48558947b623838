#ifndef GPUKEEPER_CORE_BASE_ERROR_H_
#define GPUKEEPER_CORE_BASE_ERROR_H_

#include <cstdint>
#include <expected>
#include <format>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/units.h"

namespace gpukeeper {

// Why something failed. The numbers cross the wire: append, never renumber.
enum class Reason : uint16_t {
  kInternal = 0,
  kInvalidArgument = 1,
  kOutOfRange = 2,
  kNotFound = 3,
  kAlreadyExists = 4,
  kInUse = 5,
  kNotManaged = 6,
  kOutOfMemory = 7,
  kQuotaExceeded = 8,
  kUnsupported = 9,
  kRoleRequired = 10,
  kDeadlineExceeded = 11,
  kBusy = 12,
  kShuttingDown = 13,
  kContextFailed = 14,
  kWrongComputeMode = 15,
  kDeviceLost = 16,
  kDeviceUnresponsive = 17,
  kNoDevice = 18,
  kDriverNotFound = 19,
  kDriverMismatch = 20,
  kDriverTooOld = 21,
  kDriverSymbolMissing = 22,
  kDriverAccessDenied = 23,
  kDriverError = 24,
  kNotAllowedByWorkload = 25,
  kNoAgent = 26,
  kAgentUnresponsive = 27,
  kUntrustedPid = 28,
  kDriverAccessLost = 29,
  kDriverDetached = 30,
  kStorageFailed = 31,
  kWrongResult = 32,
  kNotSchedulable = 33,
  kLeaseFailed = 34,
  kNotSuspendable = 35,
  kSuspended = 36,
  kProcessFailed = 37,
  kNotOwner = 38,
  kLast = kNotOwner,
};

// By how much something did not fit on a GPU.
struct Shortage {
  uint64_t available_bytes = 0;
  uint64_t shortfall_bytes = 0;

  bool operator==(const Shortage&) const = default;
};

struct Error {
  Reason reason = Reason::kInternal;
  // A sentence that names the cause and, where there is one, the cure.
  std::string message;
  // The driver's name for the error, such as CUDA_ERROR_OUT_OF_MEMORY, if it came from there.
  std::string driver_error;
  std::optional<Shortage> shortage;

  bool operator==(const Error&) const = default;
};

template <typename T = void>
using Result = std::expected<T, Error>;

template <typename... Args>
std::unexpected<Error> Fail(Reason reason, std::format_string<Args...> format, Args&&... args) {
  return std::unexpected(Error{reason, std::format(format, std::forward<Args>(args)...)});
}

// An error for a failed system call, from errno.
std::unexpected<Error> FailWithErrno(std::string_view attempt);

// Untrusted text, cut to `most` characters of printable ASCII.
std::string Printable(std::string_view text, size_t most);

// The same, short and in quotes, for a message.
std::string Quoted(std::string_view text);

// "12.2" for 12020.
std::string FormatCudaVersion(int version);

}  // namespace gpukeeper

// Returns the error if `result` holds one.
#define GK_TRY(result) GK_TRY_IMPL(return, result)

// Returns the error if `result` holds one, and otherwise moves its value into `target`.
#define GK_ASSIGN(target, result) \
  GK_ASSIGN_IMPL(return, GK_JOIN(gk_result_, __LINE__), target, result)

// NOLINTBEGIN(bugprone-macro-parentheses)
#define GK_TRY_IMPL(leave, result)                                       \
  do {                                                                   \
    auto gk_result = (result);                                           \
    if (!gk_result) leave std::unexpected(std::move(gk_result).error()); \
  } while (false)

#define GK_ASSIGN_IMPL(leave, name, target, result)          \
  auto name = (result);                                      \
  if (!name) leave std::unexpected(std::move(name).error()); \
  target = *std::move(name)
// NOLINTEND(bugprone-macro-parentheses)

#define GK_JOIN(a, b) GK_JOIN_IMPL(a, b)
#define GK_JOIN_IMPL(a, b) a##b

#endif  // GPUKEEPER_CORE_BASE_ERROR_H_
