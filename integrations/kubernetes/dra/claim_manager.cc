#include "integrations/kubernetes/dra/claim_manager.h"

#include <sys/random.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <string>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "common/limits.h"
#include "common/units.h"
#include "integrations/kubernetes/dra/allocation.h"
#include "integrations/kubernetes/dra/names.h"
#include "integrations/kubernetes/dra/slice_devices.h"

namespace gpukeeper::kubernetes {
namespace {

// The longest that there is. A restart of the daemon renews it too, and a job keeps it alive.
constexpr std::chrono::seconds kClaimLeaseTtl = std::chrono::hours(24);
// Making room can take a suspension. Below the kubelet's timeout of 45 s.
constexpr std::chrono::seconds kCreateTimeout{30};
constexpr std::chrono::seconds kCheckExistsPeriod{60};
constexpr std::chrono::seconds kRepairPeriod{10};
constexpr const char* kQueuedReason = "QUEUED";

// It becomes a file's name.
absl::Status CheckUid(const std::string& uid) {
  if (uid.size() == 36 && uid.find_first_not_of("0123456789abcdef-") == std::string::npos)
    return absl::OkStatus();
  return absl::InvalidArgumentError("The claim's UID is malformed.");
}

absl::StatusOr<std::string> NewToken() {
  std::array<char, kTokenDigits / 2> secret{};
  if (getentropy(secret.data(), secret.size()) != 0)
    return absl::ErrnoToStatus(errno, "Cannot make a token");
  return absl::BytesToHexString({secret.data(), secret.size()});
}

bool IsNearItsEnd(const v1::Lease& lease) {
  const std::chrono::sys_seconds end(std::chrono::seconds(lease.expire_time().seconds()));
  return end < std::chrono::system_clock::now() + kClaimLeaseTtl / 2;
}

absl::Status WaitsForRoom(const Share& share, const v1::Lease& lease) {
  return MakeError(
      absl::StatusCode::kResourceExhausted,
      std::format("Request {} waits for {} of {}, which other jobs have taken. It is number {} in "
                  "the node's queue, and the pod starts once there is room. {}",
                  share.request(), FormatBytes(share.size_bytes()), UuidOf(share),
                  std::max(1U, lease.queue_place().position()), lease.queue_place().reason()),
      kQueuedReason);
}

}  // namespace

bool ClaimManager::IsWaiting(const absl::Status& status) {
  return ErrorReason(status) == kQueuedReason;
}

std::mutex& ClaimManager::MutexOf(const std::string& uid) {
  return mutexes_.at(std::hash<std::string>()(uid) % mutexes_.size());
}

absl::StatusOr<Json> ClaimManager::Fetch(const ClaimRecord& named) const {
  ABSL_ASSIGN_OR_RETURN(
      Json claim, api_->Get(std::format("/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims/{}",
                                        KubeApi::Escape(named.namespace_name()),
                                        KubeApi::Escape(named.name()))));
  if (claim["metadata"]["uid"].text() == named.uid()) return claim;
  return absl::NotFoundError("The claim has been replaced by another of its name.");
}

absl::StatusOr<ClaimStore::Pointer> ClaimManager::Prepare(const ClaimRecord& named) {
  ABSL_RETURN_IF_ERROR(CheckUid(named.uid()));
  const std::scoped_lock lock(MutexOf(named.uid()));
  const absl::StatusOr<Json> claim = Fetch(named);
  if (claim.ok()) {
    ABSL_RETURN_IF_ERROR(Record(named, *claim));
  } else if (absl::IsNotFound(claim.status()) || !store_->Find(named.uid())) {
    return claim.status();
  }
  return Provide(named.uid());
}

absl::StatusOr<ClaimStore::Pointer> ClaimManager::Resume(const std::string& uid) {
  const std::scoped_lock lock(MutexOf(uid));
  return Provide(uid);
}

absl::Status ClaimManager::Record(const ClaimRecord& named, const Json& claim) {
  const std::vector<Share> shares = SharesIn(claim, node_);
  if (shares.empty())
    return absl::FailedPreconditionError(
        std::format("The claim is allocated no GPU of node {}.", node_));
  if (const ClaimStore::Pointer known = store_->Find(named.uid())) {
    if (IsSameAllocation(*known, shares)) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(Release(named.uid(), "its claim has been allocated anew"));
  }
  ClaimRecord record = named;
  record.mutable_shares()->Assign(shares.begin(), shares.end());
  for (Share& share : *record.mutable_shares()) {
    if (share.device().starts_with(kPlaceholderPrefix))
      return absl::InvalidArgumentError(
          "The claim's DeviceClass selects a placeholder, which is no GPU. Begin its expression as "
          "that of the class gpukeeper does, and make a new claim.");
    if (share.admin_access()) continue;
    if (share.size_bytes() == 0) {
      ABSL_ASSIGN_OR_RETURN(const uint64_t bytes, WholeSizeOf(share));
      // What has been taken since the scheduler chose is waited for.
      share.set_size_bytes(std::max(bytes, RequestedBytesOf(claim, share)));
    }
    if (const absl::Status applied = ApplyParameters(claim, share); !applied.ok())
      return absl::InvalidArgumentError(
          std::format("{} Then make a new claim, since none can be changed.", applied.message()));
    ABSL_ASSIGN_OR_RETURN(*share.mutable_token(), NewToken());
  }
  ABSL_RETURN_IF_ERROR(CheckFitsTogether(record));
  return store_->Save(record);
}

// On an overcommitted GPU, the scheduler checks only each share alone.
absl::Status ClaimManager::CheckFitsTogether(const ClaimRecord& claim) const {
  if (claim.shares_size() == 1) return absl::OkStatus();
  std::map<std::string, uint64_t> sums;
  for (const Share& share : claim.shares()) {
    if (!share.admin_access()) sums[UuidOf(share)] += share.size_bytes();
  }
  ABSL_ASSIGN_OR_RETURN(const v1::ListDevicesResponse list, daemon_.ListDevices({}));
  for (const v1::Device& device : list.devices()) {
    const uint64_t whole = device.memory().free_bytes() + device.memory().used_bytes();
    if (whole > 0 && sums[device.uuid()] > whole)
      return absl::InvalidArgumentError(
          std::format("The claim's requests were given {} of one GPU, which has {}. Ask for "
                      "distinct GPUs, with the constraint distinctAttribute: gpukeeper/uuid.",
                      FormatBytes(sums[device.uuid()]), FormatBytes(whole)));
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> ClaimManager::WholeSizeOf(const Share& share) const {
  ABSL_ASSIGN_OR_RETURN(const DaemonState state, DaemonState::Read(daemon_));
  const auto device = std::ranges::find(state.devices.devices(), UuidOf(share), &v1::Device::uuid);
  const uint64_t bytes =
      device == state.devices.devices().end() ? 0 : state.CapacityOf(*device, store_->All());
  if (bytes == 0)
    return absl::UnavailableError(std::format("{} has no memory to give now.", UuidOf(share)));
  if (CanBeShared(*device))
    warnings_->AboutNode(
        "WholeGpuAllocated",
        "A claim was allocated a whole GPU. To share GPUs, turn the feature gate "
        "DRAConsumableCapacity on in kube-apiserver, kube-scheduler and the kubelet.");
  return bytes;
}

absl::StatusOr<v1::Lease> ClaimManager::TakeLease(const ClaimRecord& claim, int number) const {
  const Share& share = claim.shares(number);
  v1::GetLeaseRequest lookup;
  lookup.set_name(LeaseNameOf(claim, number));
  // A repeated create would do too, but each goes into the audit log.
  if (absl::StatusOr<v1::Lease> lease = daemon_.GetLease(lookup);
      lease.ok() && lease->state() == v1::Lease::QUEUED)
    return lease;
  v1::CreateLeaseRequest request;
  request.set_lease_id(absl::StripPrefix(lookup.name(), "leases/"));
  request.mutable_lease()->set_device("devices/" + UuidOf(share));
  request.mutable_lease()->set_size_bytes(share.size_bytes());
  request.mutable_lease()->set_limit_bytes(share.limit_bytes());
  request.mutable_lease()->set_priority(share.priority());
  request.mutable_lease()->mutable_ttl()->set_seconds(kClaimLeaseTtl.count());
  request.set_token(share.token());
  request.set_may_reclaim(true);
  request.set_queue(true);
  request.set_holder_allows_suspend(std::ranges::contains(share.allow(), "suspend"));
  request.set_reason("claim " + TitleOf(claim));
  return daemon_.CreateLease(request, {.timeout = kCreateTimeout});
}

absl::StatusOr<ClaimStore::Pointer> ClaimManager::Provide(const std::string& uid) {
  const ClaimStore::Pointer stored = store_->Find(uid);
  if (!stored) return absl::AbortedError("The claim has been unprepared meanwhile.");
  ClaimRecord claim = *stored;
  absl::Status waiting;
  for (int number = 0; number < claim.shares_size(); ++number) {
    Share& share = *claim.mutable_shares(number);
    if (share.admin_access()) continue;
    ABSL_ASSIGN_OR_RETURN(const v1::Lease lease, TakeLease(claim, number));
    if (!IsGranted(lease)) waiting.Update(WaitsForRoom(share, lease));
    // The lease is from an earlier record, which has been lost.
    if (!lease.token().empty() && lease.token() != share.token()) {
      share.set_token(lease.token());
      ABSL_RETURN_IF_ERROR(store_->Save(claim));
    }
  }
  ABSL_RETURN_IF_ERROR(waiting);
  ABSL_RETURN_IF_ERROR(store_->WriteCdiFile(claim));
  return store_->Find(uid);
}

absl::Status ClaimManager::Unprepare(const std::string& uid) {
  ABSL_RETURN_IF_ERROR(CheckUid(uid));
  const std::scoped_lock lock(MutexOf(uid));
  return Release(uid, "its claim is no longer used");
}

absl::Status ClaimManager::Release(const std::string& uid, const std::string& reason) {
  ABSL_RETURN_IF_ERROR(store_->RemoveCdiFile(uid));
  ABSL_ASSIGN_OR_RETURN(const v1::ListLeasesResponse list, daemon_.ListLeases({}));
  for (const v1::Lease& lease : list.leases()) {
    if (!lease.name().starts_with(LeasePrefixOf(uid))) continue;
    v1::DeleteLeaseRequest request;
    request.set_name(lease.name());
    request.set_reason(reason);
    const absl::Status deleted = daemon_.DeleteLease(request).status();
    if (!deleted.ok() && !absl::IsNotFound(deleted)) return deleted;
  }
  return store_->Remove(uid);
}

bool ClaimManager::HasGone(const ClaimRecord& claim) const {
  const absl::StatusOr<Json> now = Fetch(claim);
  return now.ok() ? !IsSameAllocation(claim, SharesIn(*now, node_))
                  : absl::IsNotFound(now.status());
}

void ClaimManager::Reconcile(const v1::ListLeasesResponse& list, const std::stop_token& stop) {
  std::erase_if(schedules_, [this](const auto& entry) { return !store_->Find(entry.first); });
  for (const ClaimStore::Pointer& claim : store_->All()) {
    if (stop.stop_requested()) return;
    const std::unique_lock lock(MutexOf(claim->uid()), std::try_to_lock);
    if (lock && store_->Find(claim->uid()) == claim)
      ReconcileClaim(*claim, list, schedules_[claim->uid()]);
  }
}

void ClaimManager::ReconcileClaim(const ClaimRecord& claim, const v1::ListLeasesResponse& list,
                                  Schedule& schedule) {
  bool is_used = false;
  bool is_lost = false;
  bool is_waiting = false;
  for (int number = 0; number < claim.shares_size(); ++number) {
    if (claim.shares(number).admin_access()) continue;
    const auto lease =
        std::ranges::find(list.leases(), LeaseNameOf(claim, number), &v1::Lease::name);
    if (lease == list.leases().end() || lease->state() == v1::Lease::FAILED) {
      is_lost = true;
      continue;
    }
    is_used |= !lease->processes().empty();
    is_waiting |= !IsGranted(*lease);
    if (!IsNearItsEnd(*lease)) continue;
    v1::RenewLeaseRequest request;
    request.set_name(lease->name());
    daemon_.RenewLease(request).IgnoreError();
  }
  const bool repairs = is_lost && Clock::now() >= schedule.repair;
  // A job that still runs keeps its lease, even if its pod was deleted by force.
  if (!is_used && (repairs || Clock::now() >= schedule.check_exists)) {
    schedule.check_exists = Clock::now() + kCheckExistsPeriod;
    if (HasGone(claim)) {
      const absl::Status released = Release(claim.uid(), "its claim has gone");
      LOG(INFO) << "Claim " << TitleOf(claim) << " has gone without being unprepared. "
                << released.message();
      return;
    }
  }
  if (repairs) {
    schedule.repair = Clock::now() + kRepairPeriod;
    if (const absl::Status provided = Provide(claim.uid()).status(); !provided.ok()) {
      // Without the file, the runtime starts no container of the claim.
      store_->RemoveCdiFile(claim.uid()).IgnoreError();
      warnings_->AboutClaim(claim, "LeaseMissing", std::string(provided.message()));
    }
  } else if (!is_lost && !is_waiting) {
    // A reboot empties the folder.
    if (const absl::Status written = store_->WriteCdiFile(claim); !written.ok())
      warnings_->AboutClaim(claim, "CdiFileMissing", std::string(written.message()));
  }
}

}  // namespace gpukeeper::kubernetes
