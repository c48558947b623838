#include "client/cli/process_text.h"

#include <algorithm>
#include <format>

#include "client/cli/value_text.h"
#include "common/units.h"

namespace gpukeeper::cli {
namespace {

Cell AgentOf(const v1::Process& process) {
  if (!process.has_agent()) return "no";
  return process.agent().has_error() ? Cell("silent", Color::kYellow) : Cell("yes", Color::kGreen);
}

}  // namespace

Cell StateOf(const v1::Process& process) {
  if (process.state() == v1::Process::STATE_UNSPECIFIED) return "-";
  const std::string word = InWords(v1::Process::State_Name(process.state()));
  if (process.state() == v1::Process::RUNNING) return word;
  if (process.state() == v1::Process::SUSPENDED && process.suspension().asleep())
    return process.suspension().wanted() ? Cell("waiting", Color::kYellow) : Cell("asleep");
  if (process.state() == v1::Process::SUSPENDED && process.suspension().wanted())
    return {word + ", wanted", Color::kYellow};
  return {word, process.state() == v1::Process::FAILED ? Color::kRed : Color::kYellow};
}

std::vector<Row> DetailsOf(const v1::Suspension& suspension) {
  std::vector<Row> rows = {{"Suspended since", TimeOf(suspension.start_time())},
                           {"On the host", FormatBytes(suspension.size_bytes())}};
  if (suspension.asleep()) rows.push_back({"Wakes", "at its next CUDA call"});
  if (!suspension.lease().empty()) rows.push_back({"For lease", IdOf(suspension.lease())});
  if (suspension.has_due_time()) rows.push_back({"Due back", TimeOf(suspension.due_time())});
  if (suspension.has_error())
    rows.push_back({"Error", {suspension.error().message(), Color::kYellow}});
  return rows;
}

std::string UserOf(const v1::Process& process) {
  return process.user().empty() && process.has_user_id() ? std::to_string(process.user_id())
                                                         : OrDash(process.user());
}

std::string PodOf(const v1::Process& process) {
  return process.pod_name().empty() ? process.pod_uid()
                                    : process.pod_namespace() + "/" + process.pod_name();
}

std::string ReclaimableOf(const v1::Process& process, const v1::ProcessDevice& device) {
  if (!device.has_reclaimable_bytes()) return process.may_have_more_reclaimable() ? "?" : "-";
  return FormatBytes(device.reclaimable_bytes()) + (process.may_have_more_reclaimable() ? "+" : "");
}

std::vector<std::string> ProcessHeadings() {
  return {">GPU", ">PID", "USER", "COMMAND", ">USED", ">RECLAIMABLE", "AGENT", "POD"};
}

std::vector<Row> ProcessRows(const v1::ListProcessesResponse& list,
                             const std::function<std::string(const std::string&)>& label) {
  constexpr size_t kShortContainerId = 12;
  std::vector<Row> rows;
  for (const v1::DeviceUsage& usage : list.devices()) {
    const std::string gpu = label(usage.device());
    for (const v1::Process& process : list.processes()) {
      const auto device =
          std::ranges::find(process.devices(), usage.device(), &v1::ProcessDevice::device);
      if (device == process.devices().end()) continue;
      const std::string pod = PodOf(process);
      rows.push_back(
          {gpu, std::to_string(process.pid()), UserOf(process), OrDash(process.command()),
           process.has_suspension() ? StateOf(process)
                                    : Cell(BytesIf(device->has_used_bytes(), device->used_bytes())),
           ReclaimableOf(process, *device), AgentOf(process),
           OrDash(pod.empty() ? process.container_id().substr(0, kShortContainerId) : pod)});
    }
    for (const v1::DeviceUsage::Hold& hold : usage.holds())
      rows.push_back({gpu, "-", "-", std::format("(lease {})", IdOf(hold.lease())),
                      FormatBytes(hold.held_bytes()), "-", "-", "-"});
    if (usage.unattributed_bytes() > 0)
      rows.push_back(
          {gpu, "-", "-", "(no process)", FormatBytes(usage.unattributed_bytes()), "-", "-", "-"});
  }
  return rows;
}

}  // namespace gpukeeper::cli
