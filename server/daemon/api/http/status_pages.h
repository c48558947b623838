#ifndef GPUKEEPER_SERVER_DAEMON_API_HTTP_STATUS_PAGES_H_
#define GPUKEEPER_SERVER_DAEMON_API_HTTP_STATUS_PAGES_H_

#include <functional>
#include <mutex>
#include <string>

#include "common/net/http_server.h"
#include "server/daemon/api/access/authorizer.h"
#include "server/daemon/api/http/scrape.h"
#include "server/daemon/observe/audit.h"
#include "server/daemon/runtime/single_flight.h"

namespace gpukeeper {

// /healthz, /readyz and /metrics. The first two wait for nothing, not even the loop.
class StatusPages {
 public:
  // Both probes fail once the loop has been silent this long.
  static constexpr std::chrono::seconds kMaxLoopSilence{10};

  // `needs_driver` is --healthz_needs_driver.
  StatusPages(Loop& loop, Sampler& sampler, AuditLog& audit, MetricSources sources,
              bool needs_driver);

  // Thread-safe.
  HttpResponse Answer(const Authorizer& authorizer, const HttpRequest& request);
  // Judges liveness and readiness anew. The loop calls it every second, which shows that it runs.
  void Update();
  // Tells `listener` whether the daemon is ready, now and at each change.
  void OnReadiness(std::function<void(bool)> listener);
  void BeginShutdown();

 private:
  Result<std::string> ReadProbe(const Result<>& verdict);
  Result<std::string> ReadMetrics();

  Loop* loop_;
  Sampler* sampler_;
  AuditLog* audit_;
  MetricSources sources_;
  bool needs_driver_;
  SingleFlight<std::string> scrapes_;
  std::function<void(bool)> on_readiness_;
  bool stopping_ = false;
  Cleanup listening_;
  // Guards the three below from the pages' threads.
  std::mutex mutex_;
  Result<> alive_;
  Result<> ready_;
  Clock::time_point updated_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_HTTP_STATUS_PAGES_H_
