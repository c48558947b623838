#include "integrations/kubernetes/extender/pod_leases.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"

namespace gpukeeper::kubernetes {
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
  request.mutable_lease()->set_priority(pod.request->demand.priority);
  request.set_holder_allows_suspend(pod.request->demand.holder_allows_suspend);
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

absl::StatusOr<v1::BatchCreateLeasesResponse> CreateBatch(const Client& daemon, const Pod& pod,
                                                          bool may_wait) {
  auto request = RequestFor<v1::BatchCreateLeasesRequest>(pod);
  request.set_batch_id(BatchOf(pod.uid));
  request.set_count(pod.request->demand.device_count);
  request.set_spread(pod.request->spreads);
  request.set_queue(may_wait);
  return daemon.BatchCreateLeases(request, {.timeout = kGrantTimeout});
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
  ABSL_RETURN_IF_ERROR(RenewLease(daemon, lease));
  return ClaimIfAgentless(daemon, pod, lease);
}

}  // namespace

std::string PodOf(const v1::Lease& lease) {
  const std::string& uid = lease.holder().pod_uid();
  return !uid.empty() && lease.name().starts_with("leases/" + BatchOf(uid) + "-") ? uid : "";
}

absl::StatusOr<std::vector<std::string>> TakeLeases(const FleetNode& daemon, const Pod& pod) {
  absl::StatusOr<v1::BatchCreateLeasesResponse> created =
      CreateBatch(daemon.client, pod, /*may_wait=*/false);
  if (absl::IsAlreadyExists(created.status())) {
    ABSL_RETURN_IF_ERROR(DeleteLeases(daemon.client, pod, "left from an earlier bind"));
    created = CreateBatch(daemon.client, pod, /*may_wait=*/false);
  }
  ABSL_RETURN_IF_ERROR(created.status());
  std::vector<std::string> uuids;
  for (const v1::Lease& lease : created->leases()) {
    if (lease.state() == v1::Lease::QUEUED)
      return absl::ResourceExhaustedError(lease.queue_place().reason());
    ABSL_RETURN_IF_ERROR(ClaimIfAgentless(daemon.client, pod, lease));
    uuids.push_back(lease.device().substr(lease.device().find('/') + 1));
  }
  return uuids;
}

absl::Status QueueLeases(const Client& daemon, const Pod& pod) {
  return CreateBatch(daemon, pod, /*may_wait=*/true).status();
}

Future<v1::Lease> GetFirstLease(const Client& daemon, const Pod& pod) {
  v1::GetLeaseRequest request;
  request.set_name("leases/" + IdOf(pod, 0));
  return daemon.AsyncGetLease(request);
}

absl::Status RenewLease(const Client& daemon, const v1::Lease& lease) {
  v1::RenewLeaseRequest request;
  request.set_name(lease.name());
  return daemon.RenewLease(request).status();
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

}  // namespace gpukeeper::kubernetes
