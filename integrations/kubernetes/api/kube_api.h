#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_API_KUBE_API_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_API_KUBE_API_H_

#include <atomic>
#include <chrono>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "integrations/kubernetes/api/json.h"

namespace gpukeeper::kubernetes {

// Calls Kubernetes' API server. Errors have the code that fits their HTTP status, and 410 Gone is
// OUT_OF_RANGE. After an answer with Retry-After, no call is sent for that long: each waits, or is
// UNAVAILABLE at once if that would take over 10 s. Thread-safe.
class KubeApi {
 public:
  struct Options {
    // As in "https://10.0.0.1:443".
    std::string url;
    // With ca.crt and token, which is read again for each call.
    std::string account_folder;
    std::string user_agent;
  };

  explicit KubeApi(Options options) : options_(std::move(options)) {}

  // Each `path` is as in "/api/v1/nodes?limit=5".
  absl::StatusOr<Json> Get(const std::string& path) const;
  absl::StatusOr<Json> Post(const std::string& path, const std::string& body) const;
  absl::StatusOr<Json> Put(const std::string& path, const std::string& body) const;
  absl::Status Delete(const std::string& path) const;
  absl::StatusOr<Json> MergePatch(const std::string& path, const std::string& body) const;

  // Gives each line of the answer to `take`, until that fails, the server ends it, or `stop`.
  absl::Status Stream(const std::string& path, const std::stop_token& stop,
                      const std::function<absl::Status(std::string_view)>& take) const;

  // For a part of a path or a query.
  static std::string Escape(std::string_view text);

 private:
  struct Request;
  // Returns what `take` has not taken.
  absl::StatusOr<std::string> Send(const Request& request) const;
  // Sets `is_deferred` if the server asks for the call to be made again later.
  absl::StatusOr<std::string> SendOnce(const Request& request, bool& is_deferred) const;

  Options options_;
  mutable std::atomic<std::chrono::steady_clock::time_point> retry_time_;
};

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_API_KUBE_API_H_
