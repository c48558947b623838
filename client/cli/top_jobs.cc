#include "client/cli/top_jobs.h"

#include <algorithm>
#include <format>
#include <map>
#include <set>

#include "client/cli/process_text.h"
#include "client/cli/value_text.h"

namespace gpukeeper::cli {
namespace {

struct JobLine {
  std::string user;
  uint64_t used_bytes = 0;
  int64_t idle_seconds = -1;
  Row row;
};

std::string IdleText(int64_t seconds) { return seconds < 0 ? "-" : InSeconds(seconds); }

JobLine LineOf(const v1::Process& process, const v1::ProcessDevice& device, uint64_t leased_bytes,
               bool waits) {
  JobLine line{.user = UserOf(process), .used_bytes = device.used_bytes()};
  if (process.has_last_cuda_call_time())
    line.idle_seconds = SecondsSince(process.last_cuda_call_time());
  std::string command =
      OrDash(process.command_line().empty() ? process.command() : process.command_line());
  if (const std::string pod = PodOf(process); !pod.empty()) command += std::format(" ({})", pod);
  Cell state = StateOf(process);
  if (process.suspension().wanted() && !process.suspension().asleep())
    state = {"wanted", Color::kYellow};
  if (waits) state = {"waiting", Color::kYellow};
  line.row = {std::to_string(process.pid()),
              line.user,
              {device.has_used_bytes() ? ShortSize(line.used_bytes) : "-",
               leased_bytes > 0 && line.used_bytes > leased_bytes ? Color::kYellow : Color::kPlain},
              leased_bytes > 0 ? ShortSize(leased_bytes) : "-",
              IdleText(line.idle_seconds),
              state,
              command};
  return line;
}

JobLine LineOf(const v1::Lease& lease) {
  JobLine line{.user = OrDash(lease.owner())};
  if (lease.state() == v1::Lease::HELD) line.idle_seconds = SecondsSince(lease.create_time());
  line.row = {
      "-",
      line.user,
      "-",
      ShortSize(lease.size_bytes()),
      IdleText(line.idle_seconds),
      InWords(v1::Lease::State_Name(lease.state())),
      std::format("(lease {})", lease.pod().empty() ? IdOf(lease.name()) : "of " + lease.pod())};
  return line;
}

void AddLines(const std::string& gpu, const v1::ListProcessesResponse& processes,
              const v1::ListLeasesResponse& leases, std::vector<JobLine>& lines) {
  std::map<std::string, std::vector<const v1::Lease*>> leases_of;
  for (const v1::Lease& lease : leases.leases()) {
    if (lease.device() != gpu) continue;
    for (const std::string& process : lease.processes()) leases_of[process].push_back(&lease);
  }
  std::set<const v1::Lease*> shown;
  for (const v1::Process& process : processes.processes()) {
    const auto device = std::ranges::find(process.devices(), gpu, &v1::ProcessDevice::device);
    if (device == process.devices().end()) continue;
    uint64_t leased_bytes = 0;
    for (const v1::Lease* lease : leases_of[process.name()]) leased_bytes += lease->size_bytes();
    shown.insert_range(leases_of[process.name()]);
    lines.push_back(
        LineOf(process, *device, leased_bytes,
               std::ranges::contains(leases.waits(), process.name(), &v1::Wait::process)));
  }
  for (const v1::Lease& lease : leases.leases()) {
    if (lease.device() == gpu && !shown.contains(&lease)) lines.push_back(LineOf(lease));
  }
}

}  // namespace

std::string ShortSize(uint64_t bytes) {
  return std::format("{:.1f}", static_cast<double>(bytes) / (1 << 30));
}

std::vector<std::string> JobHeadings() {
  return {">GPU", ">PID", "USER", ">USED", ">LEASE", ">IDLE", "STATE", "COMMAND"};
}

std::vector<Row> JobRows(const v1::ListProcessesResponse& processes,
                         const v1::ListLeasesResponse& leases, const JobSelection& selection,
                         const std::function<std::string(const std::string&)>& gpu_label) {
  std::vector<JobLine> lines;
  for (const v1::DeviceUsage& usage : processes.devices()) {
    const size_t first = lines.size();
    AddLines(usage.device(), processes, leases, lines);
    for (size_t i = first; i < lines.size(); ++i)
      lines[i].row.insert(lines[i].row.begin(), gpu_label(usage.device()));
  }
  if (selection.order == "memory")
    std::ranges::stable_sort(lines, std::greater(), &JobLine::used_bytes);
  if (selection.order == "user") std::ranges::stable_sort(lines, {}, &JobLine::user);
  if (selection.order == "idle")
    std::ranges::stable_sort(lines, std::greater(), &JobLine::idle_seconds);
  std::vector<Row> rows;
  for (JobLine& line : lines) {
    if (selection.user.empty() || selection.user == line.user) rows.push_back(std::move(line.row));
  }
  return rows;
}

}  // namespace gpukeeper::cli
