#include "integrations/kubernetes/pod_leases.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"

namespace gpukeeper::extender {
namespace {

// Below the scheduler's timeout for a bind.
constexpr std::chrono::seconds kGrantTimeout{30};

std::string BatchOf(const std::string& pod_uid) { return "pod-" + pod_uid; }

std::string IdOf(const Pod& pod, size_t position) {
  return std::format("{}-{}", BatchOf(pod.uid), position);
}

template <typename Request>
Request RequestFor(const Pod& pod) {
  Request request;
  request.mutable_lease()->set_size_bytes(pod.request->demand.size_bytes);
  request.mutable_lease()->set_limit_bytes(pod.request->limit_bytes);
  request.mutable_lease()->mutable_ttl()->set_seconds(kLeaseTtl.count());
  request.mutable_lease()->mutable_holder()->set_pod_uid(pod.uid);
  request.set_may_reclaim(true);
  request.set_reason("pod " + pod.title());
  return request;
}

// Nothing else would end the hold before such a pod allocates.
absl::Status ClaimIfAgentless(const Client& daemon, const Pod& pod, const v1::Lease& lease) {
  if (pod.has_agent || lease.state() != v1::Lease::HELD) return absl::OkStatus();
  v1::ClaimLeaseRequest request;
  request.set_name(lease.name());
  request.set_reason("pod " + pod.title() + " has no agent");
  return daemon.ClaimLease(request).status();
}

// Left to itself, the daemon packs. One pod at a time reads a node afresh and takes its pick.
absl::StatusOr<v1::BatchCreateLeasesResponse> CreateOnRoomiest(
    const FleetNode& daemon, v1::BatchCreateLeasesRequest request) {
  static std::array<std::mutex, 256> turns;
  const std::scoped_lock turn(turns.at(std::hash<std::string>()(daemon.address) % turns.size()));
  ABSL_ASSIGN_OR_RETURN(const v1::ListDevicesResponse fresh, daemon.client.ListDevices({}));
  const Fit fit = FitOn(fresh.devices(), {request.lease().size_bytes(), request.count()});
  if (fit.verdict != Fit::Verdict::kFits)
    return absl::ResourceExhaustedError("no room without reclaiming");
  request.set_may_reclaim(false);
  for (const v1::Device* device : std::span(fit.devices).last(request.count()))
    request.add_devices(device->name());
  return daemon.client.BatchCreateLeases(request);
}

absl::StatusOr<v1::BatchCreateLeasesResponse> CreateBatch(const FleetNode& daemon, const Pod& pod) {
  auto request = RequestFor<v1::BatchCreateLeasesRequest>(pod);
  request.set_batch_id(BatchOf(pod.uid));
  request.set_count(pod.request->demand.device_count);
  if (pod.request->spreads) {
    auto created = CreateOnRoomiest(daemon, request);
    if (!absl::IsResourceExhausted(created.status())) return created;
  }
  return daemon.client.BatchCreateLeases(request, {.timeout = kGrantTimeout});
}

absl::Status TakeAgain(const Client& daemon, const Pod& pod, size_t position) {
  auto request = RequestFor<v1::CreateLeaseRequest>(pod);
  request.set_lease_id(IdOf(pod, position));
  request.mutable_lease()->set_device("devices/" + pod.devices[position]);
  // Only a try that can succeed goes into the node's history.
  request.set_validate_only(true);
  ABSL_RETURN_IF_ERROR(daemon.CreateLease(request).status());
  request.set_validate_only(false);
  ABSL_ASSIGN_OR_RETURN(const v1::Lease lease, daemon.CreateLease(request));
  LOG(INFO) << "Took " << lease.name() << " again for pod " << pod.title() << ".";
  return ClaimIfAgentless(daemon, pod, lease);
}

absl::Status Keep(const Client& daemon, const Pod& pod, const v1::Lease& lease) {
  v1::RenewLeaseRequest request;
  request.set_name(lease.name());
  ABSL_RETURN_IF_ERROR(daemon.RenewLease(request).status());
  return ClaimIfAgentless(daemon, pod, lease);
}

}  // namespace

std::string PodOf(const v1::Lease& lease) {
  const std::string& uid = lease.holder().pod_uid();
  return !uid.empty() && lease.name().starts_with("leases/" + BatchOf(uid) + "-") ? uid : "";
}

absl::StatusOr<std::vector<std::string>> TakeLeases(const FleetNode& daemon, const Pod& pod) {
  absl::StatusOr<v1::BatchCreateLeasesResponse> created = CreateBatch(daemon, pod);
  if (absl::IsAlreadyExists(created.status())) {
    ABSL_RETURN_IF_ERROR(DeleteLeases(daemon.client, pod, "left from an earlier bind"));
    created = CreateBatch(daemon, pod);
  }
  ABSL_RETURN_IF_ERROR(created.status());
  std::vector<std::string> uuids;
  for (const v1::Lease& lease : created->leases()) {
    ABSL_RETURN_IF_ERROR(ClaimIfAgentless(daemon.client, pod, lease));
    uuids.push_back(lease.device().substr(lease.device().find('/') + 1));
  }
  return uuids;
}

absl::Status KeepLeases(const Client& daemon, const Pod& pod,
                        const std::vector<v1::Lease>& existing) {
  absl::Status status;
  for (const v1::Lease& lease : existing) {
    if (lease.state() != v1::Lease::FAILED) status.Update(Keep(daemon, pod, lease));
  }
  // Its annotations may have been edited since the bind.
  if (!pod.asks() || pod.devices.size() != pod.request->demand.device_count) return status;
  for (size_t position = 0; position < pod.devices.size(); ++position) {
    const auto found =
        std::ranges::find(existing, "leases/" + IdOf(pod, position), &v1::Lease::name);
    if (found != existing.end() && found->state() != v1::Lease::FAILED) continue;
    if (found != existing.end())
      status.Update(DeleteLease(daemon, found->name(), "to take it again"));
    status.Update(TakeAgain(daemon, pod, position));
  }
  return status;
}

absl::Status DeleteLease(const Client& daemon, const std::string& name, const std::string& reason) {
  v1::DeleteLeaseRequest request;
  request.set_name(name);
  request.set_reason(reason);
  const absl::Status deleted = daemon.DeleteLease(request).status();
  return absl::IsNotFound(deleted) ? absl::OkStatus() : deleted;
}

absl::Status DeleteLeases(const Client& daemon, const Pod& pod, const std::string& reason) {
  absl::Status status;
  for (size_t position = 0; position < pod.request->demand.device_count; ++position)
    status.Update(DeleteLease(daemon, "leases/" + IdOf(pod, position), reason));
  return status;
}

}  // namespace gpukeeper::extender
