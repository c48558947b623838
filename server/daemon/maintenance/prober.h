#ifndef GPUKEEPER_SERVER_DAEMON_MAINTENANCE_PROBER_H_
#define GPUKEEPER_SERVER_DAEMON_MAINTENANCE_PROBER_H_

#include <map>
#include <optional>
#include <string>

#include "core/executor/resources.h"
#include "server/daemon/admission/admission.h"
#include "server/daemon/workers/launcher.h"

namespace gpukeeper {

struct ProbeReport {
  // Why it did not pass.
  std::optional<Error> error;
  // Each is absent if the probe did not get that far.
  std::optional<std::chrono::nanoseconds> context_duration;
  std::optional<ProbeTimes> times;
  std::chrono::nanoseconds total_duration{};
};

// Tries GPUs out, each time in a new worker, and keeps a failure of the hardware as a fault.
class Prober {
 public:
  Prober(Loop& loop, const Inventory& inventory, Admission& admission, Launcher& launcher,
         Records& records)
      : loop_(&loop),
        inventory_(&inventory),
        admission_(&admission),
        launcher_(&launcher),
        records_(&records) {}

  // Fails if the probe cannot begin. It joins one that is under way, and goes on past the deadline.
  Async<ProbeReport> Probe(std::string uuid, Deadline deadline);
  size_t running_count() const { return running_.size(); }

 private:
  Async<Booking> Admit(std::string uuid);
  Async<ProbeReport> Run(std::string uuid);

  Loop* loop_;
  const Inventory* inventory_;
  Admission* admission_;
  Launcher* launcher_;
  Records* records_;
  std::map<std::string, Promise<ProbeReport>> running_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MAINTENANCE_PROBER_H_
