#include "server/daemon/node.h"

#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <memory>
#include <system_error>
#include <utility>

#include "absl/log/log.h"
#include "server/daemon/memory/holders.h"

namespace gpukeeper {

Result<Cleanup> Node::ListenForAgents(const std::filesystem::path& agent_socket) {
  const std::filesystem::path for_leases = agent_socket.parent_path() / wire::kLeaseSocketName;
  GK_TRY(leases.LeaveNotesBeside(agent_socket));
  // In this order, since an agent that has connected asks for its leases at once.
  GK_TRY(lease_socket.Listen(for_leases));
  GK_TRY(agents.Listen(agent_socket));
  return Cleanup([agent_socket, for_leases] {
    unlink(agent_socket.c_str());
    unlink(for_leases.c_str());
  });
}

void Node::Start() {
  agents.OnHello(
      [this](std::shared_ptr<Agent> agent) { return holders.OnAgent(std::move(agent)); });
  Spawn(loop, [this] { return records.Run(); });
  Spawn(loop, [this] { return inventory.Run(); });
  Spawn(loop, [this] { return suspender.Run(); });
  Spawn(loop, [this] { return lease_reconciler.Run(); });
  Spawn(loop, [this] { return scheduler.Run(); });
  Spawn(loop, [this] { return wait_scheduler.Run(); });
}

Async<> Node::Stop(std::function<Async<>()> last) {
  constexpr std::chrono::seconds kExitTimeout{5};
  co_await suspender.Shutdown();
  const Deadline deadline = Clock::now() + kExitTimeout;
  const Result<> ended = co_await launcher.Shutdown(deadline);
  LOG_IF(WARNING, !ended) << "A worker is stuck in the driver, and will end when that returns.";
  const Result<> saved = co_await records.Saved().Wait(deadline);
  LOG_IF(ERROR, !saved) << "The last changes may not have been saved.";
  if (last) std::ignore = co_await last();
  loop.stop();
  co_return saved;
}

Result<std::filesystem::path> FindWorker() {
  std::error_code error;
  const std::filesystem::path root =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path().parent_path();
  std::filesystem::path worker = root / "lib/gpukeeper/gpukeeper-worker";
  if (std::filesystem::exists(worker, error)) return worker;
  return Fail(Reason::kNotFound, "{} is missing. Keep the package's bin and lib folders together.",
              worker.native());
}

}  // namespace gpukeeper
