#ifndef GPUKEEPER_SERVER_DAEMON_OBSERVE_COUNTERS_H_
#define GPUKEEPER_SERVER_DAEMON_OBSERVE_COUNTERS_H_

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "prometheus/metric_family.h"

namespace gpukeeper {

// What the daemon has done since it started. Thread-safe.
class Counters {
 public:
  Counters();
  Counters(const Counters&) = delete;
  Counters& operator=(const Counters&) = delete;
  ~Counters();

  // `method` is as in "DeviceService/GetNode", and `code` as in "NOT_FOUND".
  void CountCall(std::string_view method, const std::string& code);
  void TimeCall(std::string_view method, std::chrono::duration<double> time);
  // Of a request that has been granted from the queue.
  void TimeWait(std::chrono::duration<double> time);
  void CountReclaimed(const std::string& uuid, uint64_t bytes);

  std::vector<prometheus::MetricFamily> Collect() const;

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_OBSERVE_COUNTERS_H_
