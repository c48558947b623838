#include "integrations/kubernetes/extender/binder.h"

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "integrations/kubernetes/extender/pod_leases.h"

namespace gpukeeper::kubernetes {
namespace {

// For a pod that comes and goes while the informer is cut off.
constexpr std::chrono::hours kRecentBindLifetime{24};

}  // namespace

absl::Status Binder::Bind(const Pod& named, const std::string& node) {
  return Alone(named.uid, [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const Pod pod, Fetch(named));
    // A repeat, after an answer that was lost.
    if (pod.node == node) return absl::OkStatus();
    if (!pod.waits()) return absl::FailedPreconditionError("the pod is bound or deleted already");
    ABSL_RETURN_IF_ERROR(pod.request.status());
    if (!pod.asks()) return PostBinding(pod, node, "");
    {
      const std::scoped_lock lock(mutex_);
      recent_.insert_or_assign(pod.uid, Recent{pod, std::chrono::steady_clock::now()});
    }
    return BindWithLeases(pod, node);
  });
}

absl::Status Binder::BindWithLeases(const Pod& pod, const std::string& node) const {
  ABSL_ASSIGN_OR_RETURN(const Fleet::NodePtr daemon, scorer_->Daemon(node));
  const absl::StatusOr<std::vector<std::string>> devices = TakeLeases(*daemon, pod);
  if (absl::IsResourceExhausted(devices.status())) return devices.status();
  absl::Status bound = devices.status();
  if (devices.ok()) {
    const std::string uuids = device_prefix_ + absl::StrJoin(*devices, "," + device_prefix_);
    bound = PostBinding(pod, node, uuids);
    LOG_IF(INFO, bound.ok()) << "Bound pod " << pod.title() << " to " << uuids << " on " << node
                             << ".";
    // Without an answer it may have been bound. LeaseSyncer sees to the leases then.
    if (bound.ok() || absl::IsUnavailable(bound)) return bound;
    const absl::StatusOr<Pod> now = Fetch(pod);
    if (now.ok() ? now->RunsOn(node) : !absl::IsNotFound(now.status())) return bound;
  }
  const absl::Status deleted = DeleteLeases(daemon->client, pod, "the bind failed");
  LOG_IF(WARNING, !deleted.ok()) << "Pod " << pod.title() << " keeps a lease for now. "
                                 << deleted.message();
  return bound;
}

// The API server copies the annotations to the pod in the same write.
absl::Status Binder::PostBinding(const Pod& pod, const std::string& node,
                                 const std::string& devices) const {
  const std::string annotation =
      devices.empty() ? ""
                      : std::format("{}: {}", JsonString(kDevicesAnnotation), JsonString(devices));
  const std::string binding = std::format(
      R"({{"apiVersion": "v1", "kind": "Binding", "target": {{"kind": "Node", "name": {}}}, )"
      R"("metadata": {{"name": {}, "uid": {}, "annotations": {{{}}}}}}})",
      JsonString(node), JsonString(pod.name), JsonString(pod.uid), annotation);
  return api_->Post(pod.path() + "/binding", binding).status();
}

absl::Status Binder::IfAbsent(const std::string& pod_uid, const std::string& node,
                              const std::function<absl::Status()>& release) {
  return Alone(pod_uid, [&]() -> absl::Status {
    // In this order, since Tidy forgets a pod only once the informer has it.
    std::optional<Pod> known;
    if (const std::scoped_lock lock(mutex_); recent_.contains(pod_uid))
      known = recent_.at(pod_uid).pod;
    if (const auto listed = pods_->Find(pod_uid)) known = *listed;
    if (!known) return release();
    const absl::StatusOr<Pod> pod = Fetch(*known);
    if (pod.ok() ? pod->RunsOn(node) : !absl::IsNotFound(pod.status())) return pod.status();
    if (const std::scoped_lock lock(mutex_); !pod.ok()) recent_.erase(pod_uid);
    return release();
  });
}

void Binder::Tidy() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(recent_, [&](const auto& entry) {
    return pods_->Find(entry.first) ||
           std::chrono::steady_clock::now() > entry.second.time + kRecentBindLifetime;
  });
}

absl::Status Binder::Alone(const std::string& pod_uid, const std::function<absl::Status()>& work) {
  if (const std::scoped_lock lock(mutex_); !busy_.insert(pod_uid).second)
    return absl::AbortedError("other work on the pod's leases is under way");
  const absl::Cleanup done = [&] {
    const std::scoped_lock lock(mutex_);
    busy_.erase(pod_uid);
  };
  return work();
}

absl::StatusOr<Pod> Binder::Fetch(const Pod& named) const {
  ABSL_ASSIGN_OR_RETURN(const Json json, api_->Get(named.path()));
  Pod pod = Pod::From(json);
  if (pod.uid != named.uid) return absl::NotFoundError("the pod has been replaced");
  return pod;
}

}  // namespace gpukeeper::kubernetes
