#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_CLAIM_MANAGER_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_CLAIM_MANAGER_H_

#include <array>
#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "integrations/kubernetes/dra/capacity.h"
#include "integrations/kubernetes/dra/claim_store.h"
#include "integrations/kubernetes/dra/warnings.h"

namespace gpukeeper::kubernetes {

// Gives each prepared claim its leases and its CDI file, for as long as it lives. The record is
// written first and removed last, so a crash at any point leaves nothing that is not found again.
// Thread-safe, but only one thread may call Reconcile.
class ClaimManager {
 public:
  ClaimManager(const KubeApi& api, Client daemon, ClaimStore& store, Warnings& warnings,
               std::string node)
      : api_(&api),
        daemon_(std::move(daemon)),
        store_(&store),
        warnings_(&warnings),
        node_(std::move(node)) {}

  // Of `named`, only the UID, the namespace and the name count. It fails while a lease
  // waits for room, which keeps its place in the daemon's queue. Safe to repeat, like the next two.
  absl::StatusOr<ClaimStore::Pointer> Prepare(const ClaimRecord& named);
  // As Prepare, for a claim that it has left waiting. It does not call the API server.
  absl::StatusOr<ClaimStore::Pointer> Resume(const std::string& uid);
  absl::Status Unprepare(const std::string& uid);

  // Whether that is why Prepare or Resume has failed.
  static bool IsWaiting(const absl::Status& status);

  // Renews leases, takes lost ones again, and removes the claims that have gone.
  void Reconcile(const v1::ListLeasesResponse& list, const std::stop_token& stop);

 private:
  using Clock = std::chrono::steady_clock;
  // When Reconcile may next do each thing for a claim.
  struct Schedule {
    Clock::time_point check_exists;
    Clock::time_point repair;
  };

  // It keeps the calls about one claim apart. The functions after Fetch need it held.
  std::mutex& MutexOf(const std::string& uid);
  // NOT_FOUND also if its name is another claim's by now.
  absl::StatusOr<Json> Fetch(const ClaimRecord& named) const;
  absl::Status Record(const ClaimRecord& named, const Json& claim);
  absl::Status CheckFitsTogether(const ClaimRecord& claim) const;
  absl::StatusOr<uint64_t> WholeSizeOf(const Share& share) const;
  absl::StatusOr<ClaimStore::Pointer> Provide(const std::string& uid);
  // Returns it with its token, unless it is queued already.
  absl::StatusOr<v1::Lease> TakeLease(const ClaimRecord& claim, int number) const;
  absl::Status Release(const std::string& uid, const std::string& reason);
  bool HasGone(const ClaimRecord& claim) const;
  void ReconcileClaim(const ClaimRecord& claim, const v1::ListLeasesResponse& list,
                      Schedule& schedule);

  const KubeApi* api_;
  Client daemon_;
  ClaimStore* store_;
  Warnings* warnings_;
  std::string node_;
  std::array<std::mutex, 64> mutexes_;
  // By UID.
  std::map<std::string, Schedule> schedules_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_CLAIM_MANAGER_H_
