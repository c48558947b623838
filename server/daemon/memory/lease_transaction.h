#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_TRANSACTION_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_TRANSACTION_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/daemon/memory/admission.h"
#include "server/daemon/memory/device_chooser.h"
#include "server/daemon/memory/holders.h"
#include "server/daemon/memory/preemptor.h"
#include "server/daemon/store/record_types.h"

namespace gpukeeper {

// What the queue and the quotas ask of a grant.
struct GrantTerms {
  // One for each of the request's ids.
  std::vector<std::string> tokens;
  // By GPU: what must stay available for requests that are ahead. No room is made there.
  std::map<std::string, uint64_t> ahead_bytes;
  bool may_make_room = true;
  // Called just before the memory is reserved, with nothing in between. It may be empty.
  std::function<Result<>()> check;
};

// Grants all of one request's leases, or none.
class LeaseTransaction {
 public:
  LeaseTransaction(Loop& loop, Records& records, Admission& admission, Holds& holds,
                   LeaseTable& table, HolderFinder& holders, const DeviceChooser& chooser,
                   Preemptor& preemptor)
      : loop_(&loop),
        records_(&records),
        admission_(&admission),
        holds_(&holds),
        table_(&table),
        holders_(&holders),
        chooser_(&chooser),
        preemptor_(&preemptor) {}

  // Call it once. Nothing is reserved after the deadline, but what is reserved by then goes on.
  Async<std::vector<LeaseRecord>> Run(LeaseRequest request, GrantTerms terms, WallTime now,
                                      Deadline deadline);

  // How far Run came.
  bool has_surveyed() const { return has_surveyed_; }
  bool has_reserved() const { return has_reserved_; }
  bool has_made_room() const { return has_made_room_; }

 private:
  // Gives the drafts their devices, whose locks it keeps.
  Async<> Place();
  // Reads again while a hold that is changing may be all that keeps the lease from fitting.
  Async<MemorySnapshot> ReadSteadily(std::string gpu) const;
  Async<> PlaceAmong(std::vector<std::string> gpus);
  Async<> FindSources(std::vector<std::string> gpus);
  asio::awaitable<void> Survey(std::vector<std::string> gpus);
  Async<> Fulfil();
  Async<> MakeRoom();
  Async<> Hold(LeaseRecord lease);
  Async<std::vector<LeaseRecord>> Commit();

  Loop* loop_;
  Records* records_;
  Admission* admission_;
  Holds* holds_;
  LeaseTable* table_;
  HolderFinder* holders_;
  const DeviceChooser* chooser_;
  Preemptor* preemptor_;

  LeaseRequest request_;
  GrantTerms terms_;
  Deadline deadline_;
  bool has_surveyed_ = false;
  bool has_reserved_ = false;
  bool has_made_room_ = false;
  std::vector<LeaseRecord> leases_;
  // By GPU.
  std::map<std::string, Preemptor::Survey> surveys_;
  // The reading of the only candidate, if nothing else has run between it and the reservation.
  std::optional<MemorySnapshot> fresh_snapshot_;
  GpuLocks::Held preemption_locks_;
  GpuLocks::Held admission_locks_;
};

// The error for a lease that is refused because the state file cannot be written.
std::unexpected<Error> FailWithNotSaved(const Error& cause);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_TRANSACTION_H_
