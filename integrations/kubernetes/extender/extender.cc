#include "integrations/kubernetes/extender/extender.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"

namespace gpukeeper::kubernetes {
namespace {

// The name is fixed, since under another the leases of all running pods would look abandoned.
constexpr const char* kOurPods = "/api/v1/pods?fieldSelector=spec.schedulerName%3Dgpukeeper";
constexpr const char* kNotReady =
    R"({"Error": "gpukeeper-extender has not yet read the pods and nodes"})";

absl::StatusOr<std::vector<std::string>> NodesIn(const Json& request) {
  if (!request["Pod"].exists() || !request["NodeNames"].exists())
    return absl::InvalidArgumentError(
        "Pod and NodeNames are required. Set nodeCacheCapable: true.");
  std::vector<std::string> names;
  for (const Json& name : request["NodeNames"].items()) names.push_back(name.text());
  return names;
}

}  // namespace

Extender::Extender(const Fleet& fleet, const KubeApi& api, const std::string& cdi_kind)
    : pods_(api, kOurPods,
            [this](const Pod& pod, bool deleted) {
              // One that runs may have been bound just after its lease was given up.
              const std::chrono::seconds delay(deleted || pod.has_ended ? 0 : 2);
              if (!pod.devices.empty() && !pod.node.empty())
                queue_.Schedule(pod.node, WorkQueue::Clock::now() + delay);
            }),
      nodes_(api,
             "/api/v1/nodes?labelSelector=" + KubeApi::Escape(std::string(kSharedLabel) + "=true")),
      slices_(api, std::format("{}?fieldSelector=spec.driver%3D{}", kSlicesPath, kNvidiaDraDriver)),
      beta_slices_(
          api, std::format("{}?fieldSelector=spec.driver%3D{}", kBetaSlicesPath, kNvidiaDraDriver)),
      scorer_(fleet, nodes_, {&slices_, &beta_slices_}),
      pod_queue_(scorer_, queue_),
      binder_(api, scorer_, pods_, cdi_kind),
      lease_syncer_(fleet, pods_, binder_, pod_queue_, queue_),
      pod_requeuer_(api, pods_, scorer_, pod_queue_) {}

absl::StatusOr<std::string> Extender::Filter(const Json& request) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> nodes, NodesIn(request));
  const Pod pod = Pod::From(request["Pod"]);
  if (pod.asks() && !ready()) return kNotReady;
  const std::string granted = pod.asks() ? pod_queue_.GrantedNode(pod.uid) : "";
  const Scorer::Verdicts verdicts = !granted.empty() && std::ranges::contains(nodes, granted)
                                        ? Scorer::Verdicts{{granted}}
                                        : scorer_.Filter(pod, nodes);
  if (pod.asks() && verdicts.fitting.empty()) pod_requeuer_.NoteRefusal(pod, nodes);
  const auto write_name = [](std::string* out, const std::string& name) {
    *out += JsonString(name);
  };
  // Unresolvable, or the scheduler might evict pods to no avail.
  return std::format(
      R"({{"NodeNames": [{}], "FailedAndUnresolvableNodes": {{{}}}}})",
      absl::StrJoin(verdicts.fitting, ",", write_name),
      absl::StrJoin(verdicts.refused, ",", absl::PairFormatter(write_name, ":", write_name)));
}

absl::StatusOr<std::string> Extender::Prioritize(const Json& request) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> nodes, NodesIn(request));
  const std::vector<int> scores = scorer_.Score(Pod::From(request["Pod"]), nodes);
  std::vector<std::string> entries;
  entries.reserve(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i)
    entries.push_back(
        std::format(R"({{"Host": {}, "Score": {}}})", JsonString(nodes[i]), scores[i]));
  return "[" + absl::StrJoin(entries, ",") + "]";
}

absl::StatusOr<std::string> Extender::Bind(const Json& request) {
  const Pod named{.uid = request["PodUID"].text(),
                  .name_space = request["PodNamespace"].text(),
                  .name = request["PodName"].text(),
                  .request = PodRequest()};
  const std::string node = request["Node"].text();
  if (named.uid.empty() || named.name_space.empty() || named.name.empty() || node.empty())
    return absl::InvalidArgumentError("PodUID, PodNamespace, PodName and Node are required.");
  if (!ready()) return kNotReady;
  const absl::Status bound = binder_.Bind(named, node);
  if (bound.ok()) return "{}";
  // For a lease that could not be given back.
  if (!absl::IsResourceExhausted(bound))
    queue_.Schedule(node, WorkQueue::Clock::now() + std::chrono::seconds(2));
  return std::format(R"({{"Error": {}}})",
                     JsonString(std::format("{}: {}", node, bound.message())));
}

}  // namespace gpukeeper::kubernetes
