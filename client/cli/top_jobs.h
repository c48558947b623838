#ifndef GPUKEEPER_CLIENT_CLI_TOP_JOBS_H_
#define GPUKEEPER_CLIENT_CLI_TOP_JOBS_H_

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "client/cli/terminal.h"
#include "gpukeeper/v1/lease_service.pb.h"
#include "gpukeeper/v1/process_service.pb.h"

namespace gpukeeper::cli {

// Which jobs `top` shows, and in what order.
struct JobSelection {
  static constexpr std::array kOrders = {"gpu", "memory", "user", "idle"};

  // One of kOrders.
  std::string order = kOrders[0];
  // Empty for all.
  std::string user;
};

// "2.5", in GiB.
std::string ShortSize(uint64_t bytes);

std::vector<std::string> JobHeadings();
// A row for each process on each GPU, and one for each lease that has no process there.
std::vector<Row> JobRows(const v1::ListProcessesResponse& processes,
                         const v1::ListLeasesResponse& leases, const JobSelection& selection,
                         const std::function<std::string(const std::string&)>& gpu_label);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_TOP_JOBS_H_
