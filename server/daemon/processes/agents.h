#ifndef GPUKEEPER_SERVER_DAEMON_PROCESSES_AGENTS_H_
#define GPUKEEPER_SERVER_DAEMON_PROCESSES_AGENTS_H_

#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include "server/daemon/processes/agent.h"
#include "server/daemon/processes/host.h"

namespace gpukeeper {

// Takes the connections of agents, and knows each by what the kernel says of its peer.
class Agents {
 public:
  static constexpr size_t kMaxConnections = 1024;
  // For one pod, or outside pods for one user.
  static constexpr size_t kMaxConnectionsPerOwner = 256;

  Agents(Loop& loop, const Inventory& inventory, const Records& records, Host& host)
      : loop_(&loop), inventory_(&inventory), records_(&records), host_(&host), acceptor_(loop) {}

  // Runs for each agent that says hello, while its workload's cuInit waits.
  using Greeter = std::function<Async<>(std::shared_ptr<Agent>)>;
  void OnHello(Greeter greeter) { greeter_ = std::move(greeter); }

  // Replaces any file at `socket`. Every user may connect.
  Result<> Listen(const std::filesystem::path& socket);

  // Null if that very process has none.
  std::shared_ptr<Agent> Find(const ProcessKey& key) const;
  // A connection can outlast its process, so check each key before use.
  std::vector<std::shared_ptr<Agent>> List() const;
  // Checks that pids can be trusted and that the process lives. Fails with kNoAgent, or if
  // the process is stopped with kAgentUnresponsive or kSuspended.
  Async<std::shared_ptr<Agent>> Reach(ProcessKey wanted, bool even_if_stopped = false) const;

 private:
  struct Connection {
    std::string owner;
    std::shared_ptr<Channel> channel;
    // Null until it has said hello.
    std::shared_ptr<Agent> agent;
  };

  Async<> AcceptForever();
  Async<> Admit(Channel::Socket socket);
  Async<> Attend(ProcessKey key, std::shared_ptr<Channel> channel);

  Loop* loop_;
  const Inventory* inventory_;
  const Records* records_;
  Host* host_;
  Greeter greeter_;
  asio::local::stream_protocol::acceptor acceptor_;
  std::map<pid_t, Connection> connections_;
};

std::unexpected<Error> FailWithNoAgent(pid_t pid);
std::unexpected<Error> FailWithNoContext(pid_t pid);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_PROCESSES_AGENTS_H_
