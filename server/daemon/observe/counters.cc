#include "server/daemon/observe/counters.h"

#include "prometheus/counter.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace gpukeeper {

struct Counters::Families {
  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& calls = prometheus::BuildCounter()
                                                       .Name("gpukeeper_rpcs_total")
                                                       .Help("Calls that have ended.")
                                                       .Register(registry);
  prometheus::Family<prometheus::Histogram>& times =
      prometheus::BuildHistogram()
          .Name("gpukeeper_rpc_duration_seconds")
          .Help("How long calls took, streams aside.")
          .Register(registry);
  prometheus::Family<prometheus::Counter>& reclaimed =
      prometheus::BuildCounter()
          .Name("gpukeeper_device_reclaimed_bytes_total")
          .Help("Memory that workloads gave back from their caches.")
          .Register(registry);
  prometheus::Histogram& waits =
      prometheus::BuildHistogram()
          .Name("gpukeeper_queue_wait_seconds")
          .Help("How long requests waited in the queue before their grant.")
          .Register(registry)
          .Add({}, prometheus::Histogram::BucketBoundaries{1, 10, 60, 300, 900, 3600, 4 * 3600,
                                                           24 * 3600});
};

Counters::Counters() : families_(std::make_unique<Families>()) {}
Counters::~Counters() = default;

void Counters::CountCall(std::string_view method, const std::string& code) {
  families_->calls.Add({{"method", std::string(method)}, {"code", code}}).Increment();
}

void Counters::TimeCall(std::string_view method, std::chrono::duration<double> time) {
  static const prometheus::Histogram::BucketBoundaries kSeconds = {
      0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10};
  families_->times.Add({{"method", std::string(method)}}, kSeconds).Observe(time.count());
}

void Counters::TimeWait(std::chrono::duration<double> time) {
  families_->waits.Observe(time.count());
}

void Counters::CountReclaimed(const std::string& uuid, uint64_t bytes) {
  families_->reclaimed.Add({{"device", uuid}}).Increment(static_cast<double>(bytes));
}

std::vector<prometheus::MetricFamily> Counters::Collect() const {
  return families_->registry.Collect();
}

}  // namespace gpukeeper
