#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_WARNINGS_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_WARNINGS_H_

#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "integrations/kubernetes/api/kube_api.h"
#include "integrations/kubernetes/dra/files.pb.h"

namespace gpukeeper::kubernetes {

// Logs a problem, and makes it an Event that `kubectl describe` shows. One with the same object and
// reason is repeated only after half an hour, before Kubernetes forgets it. Thread-safe.
class Warnings {
 public:
  Warnings(const KubeApi& api, std::string node) : api_(&api), node_(std::move(node)) {}

  void AboutNode(const std::string& reason, const std::string& message);
  void AboutClaim(const ClaimRecord& claim, const std::string& reason, const std::string& message);

 private:
  // `object` is an ObjectReference, in JSON.
  void Post(const std::string& name_space, const std::string& object, const std::string& reason,
            const std::string& message);

  const KubeApi* api_;
  std::string node_;
  std::mutex mutex_;
  // By object and reason.
  std::map<std::pair<std::string, std::string>, std::chrono::steady_clock::time_point> quiet_until_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_DRA_WARNINGS_H_
