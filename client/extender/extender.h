#ifndef GPUKEEPER_CLIENT_EXTENDER_EXTENDER_H_
#define GPUKEEPER_CLIENT_EXTENDER_EXTENDER_H_

#include <string>

#include "client/extender/keeper.h"
#include "client/extender/nudger.h"

namespace gpukeeper::extender {

// kube-scheduler's three extender calls, from JSON to JSON, with all that runs behind them.
// Thread-safe.
class Extender {
 public:
  Extender(const Fleet& fleet, KubeApi::Options api);

  bool ready() const { return pods_.ready() && nodes_.ready(); }

  // These fail only for a request that is malformed. Other trouble is in the answer.
  absl::StatusOr<std::string> Filter(const Json& request);
  absl::StatusOr<std::string> Prioritize(const Json& request);
  absl::StatusOr<std::string> Bind(const Json& request);

 private:
  KubeApi api_;
  Rounds rounds_;
  Mirror<Pod> pods_;
  Mirror<SharedNode> nodes_;
  Judge judge_;
  Binder binder_;
  Keeper keeper_;
  Nudger nudger_;
};

}  // namespace gpukeeper::extender

#endif  // GPUKEEPER_CLIENT_EXTENDER_EXTENDER_H_
