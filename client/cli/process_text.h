#ifndef GPUKEEPER_CLIENT_CLI_PROCESS_TEXT_H_
#define GPUKEEPER_CLIENT_CLI_PROCESS_TEXT_H_

#include <functional>
#include <string>
#include <vector>

#include "client/cli/terminal.h"
#include "gpukeeper/v1/process_service.pb.h"

namespace gpukeeper::cli {

// How processes are shown to people.

Cell StateOf(const v1::Process& process);
std::string UserOf(const v1::Process& process);
std::string PodOf(const v1::Process& process);
std::string ReclaimableOf(const v1::Process& process, const v1::ProcessDevice& device);

// For PrintFields.
std::vector<Row> DetailsOf(const v1::Suspension& suspension);

// For PrintTable. `label` shortens a device's name.
std::vector<std::string> ProcessHeadings();
std::vector<Row> ProcessRows(const v1::ListProcessesResponse& list,
                             const std::function<std::string(const std::string&)>& label);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_PROCESS_TEXT_H_
