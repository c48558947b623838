#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_RESIZER_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_RESIZER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "server/daemon/jobs/process_table.h"
#include "server/daemon/jobs/reclaim.h"
#include "server/daemon/memory/admission.h"
#include "server/daemon/memory/holds.h"
#include "server/daemon/memory/lease_table.h"
#include "server/daemon/memory/preemptor.h"

namespace gpukeeper {

// Changes a lease's size or limit, also under a running job.
class LeaseResizer {
 public:
  struct Request {
    // A later lease of the same id is left alone.
    LeaseRecord lease;
    // Absent for no change. A limit that equals the size follows it.
    std::optional<uint64_t> size_bytes;
    std::optional<uint64_t> limit_bytes;
    // As QueueScheduler::GrowthCheck. It may be empty.
    std::function<Result<>(uint64_t more_bytes, uint64_t available_bytes)> check_growth;
  };

  LeaseResizer(const Agents& agents, const ProcessTable& processes, Admission& admission,
               Holds& holds, LeaseTable& table, Preemptor& preemptor,
               CountReclaimed count_reclaimed)
      : agents_(&agents),
        processes_(&processes),
        admission_(&admission),
        holds_(&holds),
        table_(&table),
        preemptor_(&preemptor),
        count_reclaimed_(std::move(count_reclaimed)) {}

  // Returns the lease as it would be. It changes nothing.
  Async<LeaseRecord> Check(Request request, Deadline deadline);
  Async<> Run(Request request, Deadline deadline);

 private:
  struct Plan {
    LeaseRecord lease;
    // By how much its holder uses more than a figure that is to fall.
    uint64_t excess_bytes = 0;
    uint64_t used_bytes = 0;
    uint64_t free_bytes = 0;
    // Why the growth does not fit as things are.
    std::optional<Error> shortage;
  };

  Async<Plan> MakePlan(Request request);
  // For a plan with a shortage, which it fails with unless others can make up for it.
  Async<Preemptor::Survey> FindRoom(Plan plan) const;
  // The room is kept, and the Preemptor locked, while the result lives.
  Async<Cleanup> MakeRoom(Plan plan, Deadline deadline);
  // Returns the bytes that were released, or would be.
  asio::awaitable<uint64_t> TakeCaches(LeaseRecord lease, ReclaimOptions options);

  const Agents* agents_;
  const ProcessTable* processes_;
  Admission* admission_;
  Holds* holds_;
  LeaseTable* table_;
  Preemptor* preemptor_;
  CountReclaimed count_reclaimed_;
};

// Fails with kInvalidArgument if the limit is below the size.
Result<> CheckLimit(uint64_t size_bytes, uint64_t limit_bytes);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_RESIZER_H_
