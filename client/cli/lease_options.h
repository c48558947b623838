#ifndef GPUKEEPER_CLIENT_CLI_LEASE_OPTIONS_H_
#define GPUKEEPER_CLIENT_CLI_LEASE_OPTIONS_H_

#include <optional>
#include <string>
#include <vector>

#include "client/cli/command.h"

namespace gpukeeper::cli {

// Declares --limit.
CLI::Option* AddLimitOption(const Command& command, std::optional<uint64_t>& limit_bytes,
                            std::string_view by_default);

// What `lease create` and `run` ask for, as it was typed.
struct LeaseOptions {
  // Declares the options. Returns that of the size, which the others need.
  CLI::Option* AddOptions(const Command& command);

  // Also for a single lease. It has neither an id nor a holder.
  absl::StatusOr<v1::BatchCreateLeasesRequest> ToRequest(Invocation& cli) const;

  uint64_t size_bytes = 0;
  std::optional<uint64_t> limit_bytes;
  std::optional<uint32_t> count;
  std::vector<std::string> gpus;
  bool may_reclaim = false;
  std::vector<std::string> may_suspend;
  int32_t priority = 0;
  // Set its default before AddOptions.
  std::string placement = "pack";
  // 0 for not at all.
  std::chrono::milliseconds wait{};
};

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_LEASE_OPTIONS_H_
