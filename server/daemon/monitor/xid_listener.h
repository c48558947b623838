#ifndef GPUKEEPER_SERVER_DAEMON_MONITOR_XID_LISTENER_H_
#define GPUKEEPER_SERVER_DAEMON_MONITOR_XID_LISTENER_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/daemon/devices/gpu.h"
#include "server/daemon/events/event_log.h"
#include "server/daemon/state/records.h"

namespace gpukeeper {

// Turns each GPU's XIDs into events and faults. It waits for them on a second thread for each GPU,
// since they matter most when the first is stuck.
class XidListener {
 public:
  XidListener(Loop& loop, Records& records, EventLog& events)
      : loop_(&loop), records_(&records), events_(&events) {}

  // While the result lives. Calls `on_xid` after each.
  [[nodiscard]] Cleanup Listen(std::shared_ptr<Gpu> gpu, std::function<void()> on_xid);
  // Empty until it is known.
  std::optional<bool> Hears(const std::string& uuid) const;
  // By UUID and XID, since the daemon started.
  const std::map<std::pair<std::string, unsigned>, uint64_t>& counts() const { return counts_; }

 private:
  using Wanted = std::shared_ptr<std::atomic<bool>>;

  Async<> Attend(Gpu& gpu, BlockingThread& thread, Wanted wanted,
                 const std::function<void()>& on_xid);
  void Report(const Gpu& gpu, const nvml::Xid& xid);

  Loop* loop_;
  Records* records_;
  EventLog* events_;
  // By index.
  std::map<unsigned, BlockingThread> threads_;
  std::map<std::string, bool> hears_;
  std::map<std::pair<std::string, unsigned>, uint64_t> counts_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MONITOR_XID_LISTENER_H_
