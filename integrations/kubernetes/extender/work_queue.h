#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_WORK_QUEUE_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_WORK_QUEUE_H_

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <stop_token>
#include <string>
#include <utility>

namespace gpukeeper::kubernetes {

// The nodes whose leases are to be checked, each at its time. Thread-safe.
class WorkQueue {
 public:
  using Clock = std::chrono::steady_clock;

  // An earlier time that is set already stays.
  void Schedule(const std::string& node, Clock::time_point time);
  // Waits for a node that is due, which is given to no other caller until Done. Empty on `stop`.
  std::string Take(const std::stop_token& stop);
  void Done(const std::string& node);

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, Clock::time_point> times_;
  std::set<std::pair<Clock::time_point, std::string>> by_time_;
  std::set<std::string> taken_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_WORK_QUEUE_H_
