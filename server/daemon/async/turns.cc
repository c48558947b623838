#include "server/daemon/async/turns.h"

namespace gpukeeper {

Async<Cleanup> Turns::Take(Deadline deadline) {
  if (line_.size() > kMaxWaiting) {
    co_return Fail(Reason::kBusy, "{} calls already wait for this context or GPU. Try again later.",
                   kMaxWaiting);
  }
  const auto place = line_.emplace(line_.end());
  Cleanup leave([this, place] {
    line_.erase(place);
    if (!line_.empty()) line_.front().Set();
  });
  line_.front().Set();
  if (!co_await place->Wait(deadline)) co_return FailWithDeadline();
  co_return std::move(leave);
}

}  // namespace gpukeeper
