#include "server/daemon/daemon.h"

#include <sys/resource.h>
#include <unistd.h>

#include <asio/signal_set.hpp>
#include <csignal>
#include <cstdlib>

#include "absl/log/log.h"
#include "absl/random/random.h"
#include "server/daemon/api/memory_shortcut.h"
#include "server/daemon/api/node_view.h"
#include "server/daemon/maintenance/driver_switch.h"
#include "server/daemon/monitor/health_reporter.h"
#include "server/daemon/node/node.h"
#include "server/daemon/rpc/rpc_server.h"
#include "server/daemon/runtime_dir.h"
#include "server/daemon/status_pages.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace gpukeeper {
namespace {

// Every library, each after those that it uses.
struct Parts {
  const DaemonOptions& options;
  std::filesystem::path worker;
  Store store;
  // Null without TLS.
  AccessFiles* access;
  std::string instance_id = std::format("{:016x}", absl::Uniform<uint64_t>(absl::BitGen()));

  Counters counters;
  AuditLog audit;
  Node node{
      {worker, options.host, instance_id, std::bind_front(&Counters::CountReclaimed, &counters)},
      std::move(store)};
  Loop& loop = node.loop;
  PropertyCache properties{loop, node.launcher};
  ContextRegistry contexts{loop, node.launcher, node.admission, options.contexts};
  HealthReporter reporter{node.inventory, node.sampler, node.events};
  ProcessTracker tracker{node.sampler, node.records, node.host, node.events};
  Prober prober{loop, node.inventory, node.admission, node.launcher, node.records};
  DriverSwitch driver_switch{node.inventory, node.records, node.launcher, contexts, prober};
  NodeView view{node.inventory, node.sampler, properties, contexts, options.node_name, instance_id};
  StatusPages pages{loop,
                    node.sampler,
                    {options.node_name, node.inventory, node.records, node.sampler, tracker,
                     node.xids, counters, access}};
  MemoryShortcut shortcut{node.sampler, node.admission};
  Backend backend{loop,           node.inventory, properties,     node.admission,
                  contexts,       node.agents,    node.processes, node.records,
                  node.events,    node.sampler,   prober,         driver_switch,
                  view,           counters,       audit,          node.facilities,
                  node.suspender, node.leases,    node.grantor,   shortcut};
};

// Does not wait for threads or exit handlers, which may be stuck in the driver.
[[noreturn]] void Exit() {
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();
#endif
  std::_Exit(EXIT_SUCCESS);
}

// Agents alone may take as many descriptors as the usual soft limit, and each server four times
// that.
void RaiseFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur =
      std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 16 * Agents::kMaxConnections));
  setrlimit(RLIMIT_NOFILE, &limit);
}

void StartWork(Parts& parts) {
  parts.node.Start();
  Spawn(parts.loop, [&] { return parts.contexts.Patrol(); });
  Spawn(parts.loop, [&] { return parts.tracker.Follow(); });
  Spawn(parts.loop, [&] { return parts.audit.Follow(); });
  if (parts.access != nullptr) Spawn(parts.loop, [&] { return parts.access->Follow(parts.loop); });
  Spawn(parts.loop, [&]() -> Async<> {
    const Result<> trusted = co_await parts.node.host.CheckPids();
    LOG_IF(WARNING, !trusted && parts.node.inventory.attachment())
        << "Not acting on workloads. " << trusted.error().message;
    co_return trusted;
  });
}

Door DoorAt(const ListenAddress& address, const Parts& parts, const std::string& admin_address) {
  return address.tls ? Door::Tls(*parts.access) : Door::Plaintext(admin_address);
}

// Null if there is no address.
Result<std::unique_ptr<HttpServer>> ServePages(Parts& parts, const std::string& admin_address) {
  const std::optional<ListenAddress>& address = parts.options.http_listen;
  if (!address) return nullptr;
  GK_ASSIGN(auto server,
            HttpServer::Start(address->host, address->port, DoorAt(*address, parts, admin_address),
                              parts.audit, parts.pages.Pages()));
  LOG(INFO) << "Serving metrics and probes on " << address->Format(server->port())
            << (address->tls ? " over TLS" : "");
  return server;
}

Result<std::vector<std::unique_ptr<RpcServer>>> ServeApi(Parts& parts,
                                                         const std::string& admin_address) {
  std::vector<std::unique_ptr<RpcServer>> servers;
  if (const std::optional<ListenAddress>& address = parts.options.listen) {
    GK_ASSIGN(servers.emplace_back(),
              RpcServer::Start(parts.backend, {address->Format(address->port),
                                               DoorAt(*address, parts, admin_address),
                                               parts.options.max_connection_age}));
    LOG(INFO) << "Listening for " << (address->tls ? "mutual TLS" : "viewers") << " on "
              << address->Format(servers.back()->port());
  }
  GK_ASSIGN(servers.emplace_back(),
            RpcServer::Start(parts.backend, {admin_address, Door::Socket()}));
  LOG(INFO) << "Listening for admins on " << admin_address;
  return servers;
}

Result<> Run(const DaemonOptions& options) {
  std::unique_ptr<AccessFiles> access;
  if (options.access) {
    GK_ASSIGN(access, AccessFiles::Open(*options.access));
  }
  GK_ASSIGN(std::filesystem::path worker, FindWorker());
  GK_ASSIGN(const RuntimeDir runtime_dir, RuntimeDir::Claim(options.runtime_dir));
  GK_ASSIGN(Store store, Store::Open(options.state_dir));
  RaiseFileLimit();

  Parts parts{options, std::move(worker), std::move(store), access.get()};
  asio::signal_set stop_signals(parts.loop, SIGTERM, SIGINT);
  const std::string admin_address = "unix://" + runtime_dir.api_socket.string();
  GK_ASSIGN(const auto pages, ServePages(parts, admin_address));
  GK_TRY(parts.node.agents.Listen(runtime_dir.agent_socket));
  Cleanup remove_socket([&] { unlink(runtime_dir.agent_socket.c_str()); });
  GK_ASSIGN(const auto servers, ServeApi(parts, admin_address));
  parts.pages.OnReadiness([&](bool ready) {
    for (const auto& server : servers) server->SetServing(ready);
  });

  StartWork(parts);
  stop_signals.async_wait([&](std::error_code /*cancelled*/, int signal) {
    LOG(INFO) << "Stopping on signal " << signal << ".";
    parts.pages.BeginShutdown();
    for (const auto& server : servers) server->EndStreams();
    Spawn(parts.loop, [&] { return parts.node.Stop(); });
  });
  parts.loop.run();

  for (const auto& server : servers) server->Shutdown();
  parts.audit.Flush();
  remove_socket = {};
  LOG(INFO) << "Stopped.";
  Exit();
}

}  // namespace

Error Serve(const DaemonOptions& options) { return Run(options).error(); }

}  // namespace gpukeeper
