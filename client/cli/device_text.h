#ifndef GPUKEEPER_CLIENT_CLI_DEVICE_TEXT_H_
#define GPUKEEPER_CLIENT_CLI_DEVICE_TEXT_H_

#include <string>
#include <vector>

#include "client/cli/terminal.h"
#include "gpukeeper/v1/device.pb.h"

namespace gpukeeper::cli {

// How devices are shown to people. A reading that is absent is "-".

std::string ModeOf(const v1::Device& device);
std::string UtilizationOf(const v1::Device& device);
std::string TemperatureOf(const v1::Device& device);
std::string PowerOf(const v1::Device& device);
// "unhealthy (XID_79), cordoned".
Cell SummaryOf(const v1::Health& health);

// For PrintFields.
std::vector<Row> DetailsOf(const v1::Health& health);
std::vector<Row> DetailsOf(const v1::Device& device);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_DEVICE_TEXT_H_
