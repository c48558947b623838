#ifndef GPUKEEPER_SERVER_DAEMON_ASYNC_TURNS_H_
#define GPUKEEPER_SERVER_DAEMON_ASYNC_TURNS_H_

#include <list>

#include "core/base/owned.h"
#include "server/daemon/async/event.h"

namespace gpukeeper {

// Lets coroutines use something one at a time, in the order that they ask.
class Turns {
 public:
  static constexpr size_t kMaxWaiting = 256;

  // The turn lasts as long as the result. Fails with kBusy or kDeadlineExceeded.
  Async<Cleanup> Take(Deadline deadline);

 private:
  // The first has the turn.
  std::list<Event> line_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_ASYNC_TURNS_H_
