#include "integrations/kubernetes/dra/warnings.h"

#include <chrono>
#include <string>

#include "absl/log/log.h"
#include "integrations/kubernetes/dra/names.h"

namespace gpukeeper::kubernetes {

void Warnings::AboutNode(const std::string& reason, const std::string& message) {
  // `kubectl describe node` looks for the name in place of the UID, as the kubelet writes it.
  Post("default",
       std::format(R"({{"apiVersion": "v1", "kind": "Node", "name": {0}, "uid": {0}}})",
                   JsonString(node_)),
       reason, message);
}

void Warnings::AboutClaim(const ClaimRecord& claim, const std::string& reason,
                          const std::string& message) {
  Post(
      claim.namespace_name(),
      std::format(
          R"({{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "namespace": {}, "name": {}, "uid": {}}})",
          JsonString(claim.namespace_name()), JsonString(claim.name()), JsonString(claim.uid())),
      reason, std::format("Claim {}: {}", TitleOf(claim), message));
}

void Warnings::Post(const std::string& name_space, const std::string& object,
                    const std::string& reason, const std::string& message) {
  const auto now = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  std::erase_if(quiet_until_, [&](const auto& entry) { return entry.second < now; });
  if (!quiet_until_.try_emplace({object, reason}, now + std::chrono::minutes(30)).second) return;
  lock.unlock();
  LOG(WARNING) << message;
  const std::string event = std::format(
      R"({{"metadata": {{"generateName": "gpukeeper-"}}, "type": "Warning", "involvedObject": {0}, )"
      R"("reason": {1}, "message": {2}, "source": {{"component": "gpukeeper-dra", "host": {3}}}, )"
      R"("count": 1, "firstTimestamp": "{4:%FT%TZ}", "lastTimestamp": "{4:%FT%TZ}"}})",
      object, JsonString(reason), JsonString(message), JsonString(node_),
      std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()));
  if (api_->Post(std::format("/api/v1/namespaces/{}/events", KubeApi::Escape(name_space)), event)
          .ok())
    return;
  lock.lock();
  quiet_until_[{object, reason}] = now + std::chrono::minutes(1);
}

}  // namespace gpukeeper::kubernetes
