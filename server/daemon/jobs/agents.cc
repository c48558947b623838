#include "server/daemon/jobs/agents.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <asio/as_tuple.hpp>
#include <asio/use_awaitable.hpp>
#include <ranges>

#include "absl/log/log.h"

namespace gpukeeper {
namespace {

constexpr std::chrono::seconds kHelloTimeout{5};
// SO_PEERPIDFD, from Linux 6.5.
constexpr int kPeerPidFile = 77;

// A process that ends once it has connected leaves its pid to another, for which it must not speak.
// An older kernel cannot tell, and there only the start time guards against that.
bool PeerHasEnded(int socket) {
  pollfd peer{.fd = -1, .events = POLLIN};
  socklen_t size = sizeof peer.fd;
  if (getsockopt(socket, SOL_SOCKET, kPeerPidFile, &peer.fd, &size) != 0)
    return errno == EINVAL || errno == ESRCH;
  const bool ended = poll(&peer, 1, 0) > 0;
  close(peer.fd);
  return ended;
}

}  // namespace

std::unexpected<Error> FailWithNoAgent(pid_t pid) {
  return Fail(Reason::kNoAgent,
              "Process {} has no agent connected. One starts with CUDA, in a program under "
              "'gpukeeper run', and is back within a second of a daemon's restart. "
              "GPUKEEPER_AGENT_LOG=1 shows why one cannot connect.",
              pid);
}

std::unexpected<Error> FailWithNoContext(pid_t pid) {
  return Fail(Reason::kNotFound,
              "Process {} has no primary context on this GPU, and the agent reaches no other kind.",
              pid);
}

Result<> Agents::Listen(const std::filesystem::path& socket) {
  unlink(socket.c_str());
  try {
    acceptor_ = {*loop_, socket.native(), /*reuse_addr=*/false};
    std::filesystem::permissions(socket, std::filesystem::perms(DEFFILEMODE));
  } catch (const std::system_error& error) {
    return Fail(Reason::kInternal, "Could not listen on {}: {}.", socket.native(),
                error.code().message());
  }
  Spawn(*loop_, [this] { return AcceptForever(); });
  return {};
}

std::shared_ptr<Agent> Agents::Find(const ProcessKey& key) const {
  const auto found = connections_.find(key.pid);
  if (found == connections_.end()) return nullptr;
  const std::shared_ptr<Agent>& agent = found->second.agent;
  return agent && agent->key() == key ? agent : nullptr;
}

std::vector<std::shared_ptr<Agent>> Agents::List() const {
  std::vector<std::shared_ptr<Agent>> agents;
  for (const Connection& connection : connections_ | std::views::values) {
    if (connection.agent) agents.push_back(connection.agent);
  }
  return agents;
}

Async<std::shared_ptr<Agent>> Agents::Reach(ProcessKey wanted, bool even_if_stopped) const {
  GK_CO_TRY(co_await proc_->CheckPids());
  GK_CO_ASSIGN(const ProcessIdentity process, co_await proc_->Resolve(wanted));
  std::shared_ptr<Agent> agent = Find(process.key);
  if (!agent) co_return FailWithNoAgent(wanted.pid);
  const SuspensionRecord* suspension = records_->suspension(process.key);
  if (suspension != nullptr && suspension->state == SuspensionRecord::State::kFailed &&
      !even_if_stopped)
    co_return Fail(Reason::kProcessFailed, "Process {} could not be resumed. It must be restarted.",
                   wanted.pid);
  if (agent->frozen() && !even_if_stopped) co_return FailWithSuspended(wanted.pid);
  if (process.stopped && !even_if_stopped) {
    co_return Fail(Reason::kAgentUnresponsive,
                   "Process {} is stopped, by a signal or a debugger. Try again once it runs.",
                   wanted.pid);
  }
  co_return agent;
}

// One at a time, so that a flood waits in the kernel's backlog.
Async<> Agents::AcceptForever() {
  while (true) {
    Channel::Socket socket(*loop_);
    const auto [error] =
        co_await acceptor_.async_accept(socket, asio::as_tuple(asio::use_awaitable));
    if (error) {
      LOG_EVERY_N_SEC(WARNING, 60) << "Could not accept an agent: " << error.message();
      co_await Sleep(std::chrono::milliseconds(100));
    } else if (const Result<> admitted = co_await Admit(std::move(socket)); !admitted) {
      LOG_EVERY_N_SEC(WARNING, 60) << "Refused an agent. " << admitted.error().message;
    }
  }
}

Async<> Agents::Admit(Channel::Socket socket) {
  const uint64_t accepted = ProcReader::TicksNow();
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.native_handle(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
      peer.pid == 0) {
    co_return Fail(Reason::kUntrustedPid, "Its process is outside the daemon's pid namespace.");
  }
  GK_CO_ASSIGN(auto identities, co_await proc_->Identify(std::vector(1, ProcessKey{peer.pid}),
                                                         ProcReader::Names::kWithout));
  GK_CO_ASSIGN(const ProcessIdentity identity, std::move(identities.at(peer.pid)));
  if (identity.key.start > accepted || PeerHasEnded(socket.native_handle())) {
    co_return Fail(Reason::kUntrustedPid, "Process {} ended as it connected.", peer.pid);
  }
  if (const auto earlier = connections_.extract(peer.pid)) {
    earlier.mapped().channel->Close({Reason::kNoAgent, "It has connected anew."});
  }
  const std::string& pod = identity.container.pod_uid;
  const std::string owner = pod.empty() ? std::format("user {}", peer.uid) : "pod " + pod;
  if (connections_.size() >= kMaxConnections ||
      std::cmp_greater_equal(
          std::ranges::count(connections_ | std::views::values, owner, &Connection::owner),
          kMaxConnectionsPerOwner)) {
    co_return Fail(Reason::kQuotaExceeded, "The node, or {}, has too many.", owner);
  }
  const std::shared_ptr<Channel> channel = Channel::Open(*loop_, std::move(socket));
  connections_[peer.pid] = {owner, channel};
  Spawn(*loop_, [this, key = identity.key, channel]() -> Async<> {
    const Result<> served = co_await Serve(key, channel);
    channel->Close(served.error());
    const auto found = connections_.find(key.pid);
    if (found != connections_.end() && found->second.channel == channel) connections_.erase(found);
    co_return served;
  });
  co_return Result<>();
}

// Returns why the connection has ended.
Async<> Agents::Serve(ProcessKey key, std::shared_ptr<Channel> channel) {
  GK_CO_ASSIGN(wire::HelloT hello, co_await channel->hello().Wait(Clock::now() + kHelloTimeout));
  if (hello.takes_default_allow) hello.allow = default_allow_;
  // While it is open, it is still its process's connection.
  if (!channel->is_open()) co_return co_await channel->closed().Wait(kNoDeadline);
  const auto agent = std::make_shared<Agent>(*loop_, *inventory_, *records_, key, channel, hello);
  connections_.at(key.pid).agent = agent;
  if (on_hello_) GK_CO_TRY(co_await on_hello_(agent));
  GK_CO_TRY(co_await channel->Welcome(default_allow_));
  co_return co_await channel->closed().Wait(kNoDeadline);
}

}  // namespace gpukeeper
