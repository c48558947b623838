#ifndef GPUKEEPER_SERVER_DAEMON_WORKERS_LAUNCHER_H_
#define GPUKEEPER_SERVER_DAEMON_WORKERS_LAUNCHER_H_

#include <asio/signal_set.hpp>
#include <filesystem>
#include <map>
#include <memory>

#include "server/daemon/workers/worker.h"

namespace gpukeeper {

// Starts workers and reaps them. The kernel kills them when the loop's thread ends.
class Launcher {
 public:
  Launcher(Loop& loop, std::filesystem::path program);

  // `gpu` is the UUID of the device that it is for, if any.
  Result<std::shared_ptr<Worker>> Start(std::string_view gpu = "");
  bool has_workers() const { return !workers_.empty(); }

  // Stops every worker, and starts none until Unpause.
  void Pause(const Error& why);
  void Unpause() { refusal_.reset(); }

  // Stops every worker, starts no more, and waits for them until the deadline.
  Async<> Shutdown(Deadline deadline);

 private:
  void ReapOnSignal();

  Loop* loop_;
  std::filesystem::path program_;
  asio::signal_set child_ended_;
  std::map<pid_t, std::shared_ptr<Worker>> workers_;
  std::optional<Error> refusal_;
  bool shutting_down_ = false;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_WORKERS_LAUNCHER_H_
