#include "server/agent/link.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>

#include "common/version.h"
#include "core/executor/dispatch.h"
#include "core/executor/serve.h"
#include "server/agent/hooks/caller.h"
#include "server/agent/hooks/gate.h"
#include "server/agent/lease_link.h"
#include "server/agent/noted_limits.h"
#include "server/agent/options.h"
#include "server/agent/quiet_thread.h"
#include "server/agent/sibling_link.h"
#include "server/agent/workload_executor.h"

namespace gpukeeper::agent {
namespace {

constexpr const char* kNodesSocket = "/run/gpukeeper/agent/agent.sock";
constexpr std::chrono::milliseconds kFirstPause{50};
constexpr std::chrono::milliseconds kMaxPause{250};

std::atomic<int> link_file = -1;
std::atomic<ino_t> link_inode = 0;

ino_t SocketInode(int file) {
  struct stat status{};
  return fstat(file, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

// The workload may have closed the descriptor, and opened a file of its own under that number.
bool HasLink() { return link_inode != 0 && SocketInode(link_file) == link_inode; }

Result<> Connect(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path)
    return Fail(Reason::kInvalidArgument, "{} is too long for a socket's path.", path);
  path.copy(address.sun_path, path.size());
  CloseLink();
  int file = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  // A workload with a closed standard stream would print into the socket.
  if (file >= 0 && file <= STDERR_FILENO)
    close(std::exchange(file, fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
  if (file < 0) return FailWithErrno("make a socket");
  link_inode = SocketInode(file);
  link_file = file;
  if (connect(file, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0)
    return FailWithErrno("connect to " + path);
  return {};
}

// Connects, and returns the socket's path.
Result<std::string> FindDaemon() {
  const auto connect_to = [](const std::string& path) {
    return Connect(path).transform([&] { return path; });
  };
  if (!Options::Get().socket.empty()) return connect_to(Options::Get().socket);
  // That of ./run. Anyone can make this folder, so its daemon must be the workload's own user.
  Result<std::string> own = connect_to(std::format("/tmp/gpukeeper-{}/agent/agent.sock", getuid()));
  ucred daemon{};
  socklen_t size = sizeof daemon;
  if (own && getsockopt(link_file, SOL_SOCKET, SO_PEERCRED, &daemon, &size) == 0 &&
      daemon.uid == getuid())
    return own;
  return connect_to(kNodesSocket);
}

Answer RunRequest(WorkloadExecutor& executor, const std::string& socket,
                  const wire::RequestT& request) {
  try {
    if (request.call.AsSyncLeases()) return Answered(JoinLeases(socket));
    const Cleanup giving =
        request.call.AsReclaim() || request.call.AsTrimPool() ? GiveCachesBack() : Cleanup();
    return executor.Run(request);
  } catch (const std::exception& thrown) {
    return Fail(Reason::kInternal, "The agent failed: {}.", thrown.what());
  }
}

Permissions PermissionsUnder(const wire::WelcomeT& welcome) {
  return Permissions::Parse(Options::Get().sets_allow ? Options::Get().allow
                                                      : welcome.default_allow);
}

}  // namespace

void KeepLink(const std::function<void()>& on_settled) {
  Caller::SetRole(Caller::Role::kExempt);
  // Tasks that outlast their request use it, so it is never destroyed.
  static WorkloadExecutor& executor =
      *new WorkloadExecutor(Permissions::Parse(Options::Get().allow));
  std::chrono::milliseconds pause = kFirstPause;
  std::string socket;
  Service service{
      .hello = {.release = std::string(kVersion),
                .allow = Options::Get().allow,
                .lease_tokens = Options::Get().lease_tokens,
                .has_barrier = true,
                .takes_default_allow = !Options::Get().sets_allow},
      .run = [&](const wire::RequestT& request) { return RunRequest(executor, socket, request); },
      .on_welcome =
          [&](const wire::WelcomeT& welcome) {
            executor.set_permissions(PermissionsUnder(welcome));
            Log("Connected to the daemon.");
            pause = kFirstPause;
            on_settled();
          },
      .on_reply_lost = [](const wire::RequestT& request) { executor.Undo(request); }};
  std::string last_told;
  Result<> last_joined;
  bool is_first_try = true;
  while (true) {
    const Result<> served = FindDaemon().and_then([&](const std::string& found) {
      socket = found;
      // Apart from the connection, which a daemon with too many of them refuses.
      const Result<> joined = HasGate() && !HasJoined() ? JoinLeases(socket) : Result<>();
      if (!joined && joined != last_joined) Log(joined.error().message);
      last_joined = joined;
      service.hello.has_gate = HasGate() && joined;
      Result<> result = Serve({link_file, HasLink}, service);
      if (!result) result.error().message += " Check that the socket is agent.sock, not api.sock.";
      return result;
    });
    CloseLink();
    executor.EndSuspensionIfSealed();
    const std::string news = served ? "The daemon closed the connection." : served.error().message;
    if (news != std::exchange(last_told, news)) Log(news);
    if (HasGate()) AskSiblings();
    if (HasGate() && std::exchange(is_first_try, false))
      ApplyNotedLimits(Options::Get().socket.empty() ? kNodesSocket : Options::Get().socket);
    on_settled();
    ServeSiblings(std::exchange(pause, std::min(2 * pause, kMaxPause)));
  }
}

void CloseLink() {
  if (HasLink()) close(link_file.exchange(-1));
  link_inode = 0;
}

}  // namespace gpukeeper::agent
