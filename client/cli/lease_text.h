#ifndef GPUKEEPER_CLIENT_CLI_LEASE_TEXT_H_
#define GPUKEEPER_CLIENT_CLI_LEASE_TEXT_H_

#include <string>
#include <vector>

#include "client/cli/invocation.h"

namespace gpukeeper::cli {

// How leases are shown to people.

// A size, or "none".
std::string LimitOf(const v1::Lease& lease);

void DescribeLeases(Invocation& cli, const v1::ListLeasesResponse& list);
// A row for each request in the queue.
std::vector<std::string> QueueHeadings();
std::vector<Row> QueueRows(const v1::ListLeasesResponse& list,
                           const std::function<std::string(const std::string&)>& gpu_label);
void DescribeLease(Invocation& cli, const v1::Lease& lease);
// What a create call returned, also in a dry run.
void DescribeGrant(Invocation& cli, const std::vector<v1::Lease>& leases);

// "suspend 4242 (3 GiB)".
std::string StepInWords(const v1::RoomStep& step);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_LEASE_TEXT_H_
