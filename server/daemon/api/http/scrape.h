#ifndef GPUKEEPER_SERVER_DAEMON_API_HTTP_SCRAPE_H_
#define GPUKEEPER_SERVER_DAEMON_API_HTTP_SCRAPE_H_

#include <string>

#include "server/daemon/api/access/access_files.h"
#include "server/daemon/memory/holds.h"
#include "server/daemon/memory/wait_table.h"
#include "server/daemon/observe/counters.h"
#include "server/daemon/observe/process_tracker.h"

namespace gpukeeper {

struct MetricSources {
  const std::string& node_name;
  const Inventory& inventory;
  const Records& records;
  const Holds& holds;
  const WaitTable& waits;
  const Sampler& sampler;
  const ProcessTracker& tracker;
  const XidListener& xids;
  const Counters& counters;
  // Null without TLS.
  AccessFiles* access;
  // Null without --quotas.
  const WatchedFiles* quota_file;
};

// Prometheus's text format. All but the counters is made anew from what is known now, so a series
// ends with its device or pod.
std::string Scrape(const MetricSources& sources);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_HTTP_SCRAPE_H_
