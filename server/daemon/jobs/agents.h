#ifndef GPUKEEPER_SERVER_DAEMON_JOBS_AGENTS_H_
#define GPUKEEPER_SERVER_DAEMON_JOBS_AGENTS_H_

#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include "server/daemon/jobs/agent.h"
#include "server/daemon/jobs/proc_reader.h"

namespace gpukeeper {

// Takes the connections of agents, and knows each by what the kernel says of its peer.
class Agents {
 public:
  static constexpr size_t kMaxConnections = 1024;
  // For one pod, or outside pods for one user.
  static constexpr size_t kMaxConnectionsPerOwner = 256;

  Agents(Loop& loop, const Inventory& inventory, const Records& records, ProcReader& proc,
         std::string default_allow)
      : loop_(&loop),
        inventory_(&inventory),
        records_(&records),
        proc_(&proc),
        default_allow_(std::move(default_allow)),
        acceptor_(loop) {}

  // Runs for each agent that says hello, while its workload's cuInit waits.
  using HelloHandler = std::function<Async<>(std::shared_ptr<Agent>)>;
  void OnHello(HelloHandler handler) { on_hello_ = std::move(handler); }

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
  Async<> Serve(ProcessKey key, std::shared_ptr<Channel> channel);

  Loop* loop_;
  const Inventory* inventory_;
  const Records* records_;
  ProcReader* proc_;
  // What a job allows unless it sets GPUKEEPER_ALLOW.
  std::string default_allow_;
  HelloHandler on_hello_;
  asio::local::stream_protocol::acceptor acceptor_;
  std::map<pid_t, Connection> connections_;
};

std::unexpected<Error> FailWithNoAgent(pid_t pid);
std::unexpected<Error> FailWithNoContext(pid_t pid);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_JOBS_AGENTS_H_
