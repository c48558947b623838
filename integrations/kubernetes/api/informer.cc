#include "integrations/kubernetes/api/informer.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <string_view>

#include "absl/log/log.h"
#include "absl/random/random.h"
#include "absl/status/status_macros.h"
#include "integrations/kubernetes/api/pause.h"

namespace gpukeeper::kubernetes {
namespace {

// Returns the version that it is of.
absl::StatusOr<std::string> List(const KubeApi& api, const std::string& path,
                                 const CollectionSink& sink) {
  std::string next_page;
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const Json page,
                          api.Get(std::format("{}&limit=250&continue={}", path, next_page)));
    for (const Json& item : page["items"].items()) sink.list_item(item);
    next_page = KubeApi::Escape(page["metadata"]["continue"].text());
    if (next_page.empty()) return page["metadata"]["resourceVersion"].text();
  }
}

// Moves `version` along with the changes. OUT_OF_RANGE if the server cannot go on from there.
absl::Status WatchOnce(const KubeApi& api, const std::string& path, const CollectionSink& sink,
                       std::string& version, const std::stop_token& stop) {
  const auto take = [&](std::string_view line) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const Json event, Json::Parse(line));
    const std::string type = event["type"].text();
    const Json object = event["object"];
    if (type == "ERROR") {
      // 504 is for a version that the server has not reached, as after etcd was restored.
      const bool is_lost = object["code"].integer() == 410 || object["code"].integer() == 504;
      return {is_lost ? absl::StatusCode::kOutOfRange : absl::StatusCode::kUnavailable,
              object["message"].text()};
    }
    version = object["metadata"]["resourceVersion"].text();
    if (type != "BOOKMARK") sink.change(object, type == "DELETED");
    return absl::OkStatus();
  };
  return api.Stream(
      std::format("{}&watch=1&allowWatchBookmarks=true&timeoutSeconds=300&resourceVersion={}", path,
                  KubeApi::Escape(version)),
      stop, take);
}

}  // namespace

void ListAndWatch(const KubeApi& api, const std::string& path, const CollectionSink& sink,
                  const std::stop_token& stop) {
  using std::chrono::milliseconds;
  constexpr milliseconds kShortestPause{100};
  constexpr milliseconds kLongestPause{30'000};
  milliseconds pause = kShortestPause;
  // Empty when the collection is to be listed.
  std::string version;
  while (!stop.stop_requested()) {
    absl::Status status;
    if (version.empty()) {
      const absl::StatusOr<std::string> listed = List(api, path, sink);
      status = listed.status();
      sink.list_end(status.ok() || absl::IsNotFound(status));
      version = listed.value_or("");
    }
    const auto began = std::chrono::steady_clock::now();
    if (status.ok()) status = WatchOnce(api, path, sink, version, stop);
    if (absl::IsOutOfRange(status) || absl::IsNotFound(status)) version.clear();
    LOG_IF(WARNING, !status.ok() && !absl::IsNotFound(status) && !stop.stop_requested())
        << (version.empty() ? "Listing " : "Watching ") << path.substr(0, path.find('?'))
        << " again. " << status.message();
    const bool has_worked = status.ok() || std::chrono::steady_clock::now() - began > kLongestPause;
    pause = has_worked ? kShortestPause : std::min(2 * pause, kLongestPause);
    // At random, so that a cluster's nodes do not all return at once.
    Pause(pause - milliseconds(absl::Uniform<int64_t>(absl::BitGen(), 0, pause.count() / 2)), stop);
  }
}

}  // namespace gpukeeper::kubernetes
