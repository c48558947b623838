#ifndef GPUKEEPER_CLIENT_CLI_TOP_VIEW_H_
#define GPUKEEPER_CLIENT_CLI_TOP_VIEW_H_

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "client/cli/top_jobs.h"
#include "ftxui/dom/elements.hpp"
#include "gpukeeper/v1/device_service.pb.h"
#include "gpukeeper/v1/process_service.pb.h"

namespace gpukeeper::cli {

// All that `top` shows.
struct TopState {
  // Adds each device's use of memory to its history.
  void Tick();

  v1::WatchDevicesResponse snapshot;
  v1::ListProcessesResponse processes;
  v1::ListLeasesResponse leases;
  JobSelection selection;
  // By device, the share of its memory that was used, oldest first. Empty where it was unknown.
  std::map<std::string, std::deque<std::optional<double>>> history;
  // Why each is out of date, if it is.
  std::string snapshot_trouble;
  std::string processes_trouble;
};

struct TopLayout {
  int columns;
  // Of each device's history. Absent to give a device one line, and no frame.
  std::optional<int> history_rows;
  bool color;
};

ftxui::Element DrawHeader(const TopState& state, const TopLayout& layout);
ftxui::Element DrawBody(const TopState& state, const TopLayout& layout);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_TOP_VIEW_H_
