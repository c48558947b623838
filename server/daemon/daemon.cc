#include "server/daemon/daemon.h"

#include <asio/signal_set.hpp>
#include <list>

#include "absl/log/log.h"
#include "absl/random/random.h"
#include "common/program/file_limit.h"
#include "common/program/logging.h"
#include "server/daemon/api/access/quota_file.h"
#include "server/daemon/api/convert_events.h"
#include "server/daemon/api/handlers.h"
#include "server/daemon/api/http/status_pages.h"
#include "server/daemon/api/rpc/rpc_server.h"
#include "server/daemon/node.h"
#include "server/daemon/observe/health_reporter.h"
#include "server/daemon/observe/usage_meter.h"
#include "server/daemon/runtime_dir.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace gpukeeper {
namespace {

constexpr size_t kMaxHttpConnections = 256;

// Does not wait for threads or exit handlers, which may be stuck in the driver.
[[noreturn]] void Exit() {
  FlushLog();
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();
#endif
  std::_Exit(EXIT_SUCCESS);
}

// Builds every library, each after those that it uses, and serves them.
class Daemon {
 public:
  // `access` is null without TLS.
  Daemon(const DaemonOptions& options, std::filesystem::path worker, StateFile state_file,
         AccessFiles* access)
      : options_(options),
        access_(access),
        node_{{std::move(worker), options.proc, instance_id_,
               std::bind_front(&Counters::CountReclaimed, &counters_),
               std::bind_front(&Counters::TimeWait, &counters_), options.unclaimed_timeout,
               options.default_allow, options.lending},
              time_,
              std::move(state_file)} {}

  // Returns only if it cannot start.
  Result<> Run(const RuntimeDir& runtime_dir) {
    asio::signal_set stop_signals(node_.loop, SIGTERM, SIGINT);
    admin_address_ = "unix://" + runtime_dir.api_socket.string();
    if (quota_file_) GK_TRY(quota_file_->Load());
    node_.events.Persist(history_.LoadEvents(), [this](const NodeEvent& event) {
      history_.Add(ToStored(event, instance_id_));
    });
    GK_TRY(AddHandlers());
    GK_TRY(ServePages());
    GK_ASSIGN(Cleanup remove_socket, node_.ListenForAgents(runtime_dir.agent_socket));
    GK_TRY(ServeApi(runtime_dir));
    StartWork();
    stop_signals.async_wait([this](std::error_code /*cancelled*/, int signal) {
      LOG(INFO) << "Stopping on signal " << signal << ".";
      pages_.BeginShutdown();
      for (RpcServer& server : rpc_servers_) server.EndStreams();
      Spawn(node_.loop, [this] {
        return node_.Stop(
            [this] { return history_.Flush(Clock::now() + std::chrono::seconds(2)); });
      });
    });
    node_.loop.run();

    for (RpcServer& server : rpc_servers_) server.Shutdown();
    audit_.Flush();
    remove_socket = {};
    unlink(runtime_dir.user_socket.c_str());
    LOG(INFO) << "Stopped.";
    Exit();
  }

 private:
  Result<> AddHandlers() {
    Node& node = node_;
    AddDeviceHandlers(router_, node.inventory, node.admission, node.sampler, view_, shortcut_);
    AddEventHandlers(router_, node.inventory, node.events, node.sampler, view_);
    AddMaintenanceHandlers(router_, node.inventory, node.records, node.sampler, prober_,
                           driver_switch_, view_);
    AddContextHandlers(router_, node.inventory, contexts_, node.agents, node.processes, targets_);
    AddPoolHandlers(router_, counters_, targets_);
    AddBufferHandlers(router_, node.inventory, targets_);
    AddProcessHandlers(router_, node.loop, node.inventory, node.proc, node.agents, node.processes,
                       node.records, node.holds, counters_, node.suspender, node.waits);
    AddLeaseHandlers(router_, node.inventory, node.records, node.proc, node.leases, node.queue,
                     node.scheduler, node.lease_manager, node.resizer, node.holders, lease_view_);
    AddLeaseReadHandlers(router_, node.loop, node.inventory, node.admission, node.records,
                         node.proc, node.queue, node.waits, node.users, lease_view_);
    AddUsageHandlers(router_, history_);
    return router_.CheckComplete();
  }

  Authorizer AuthorizerAt(const ListenAddress& address) const {
    return address.tls ? Authorizer::Tls(*access_) : Authorizer::Plaintext(admin_address_);
  }

  Result<> ServePages() {
    const std::optional<ListenAddress>& address = options_.http_listen;
    if (!address) return {};
    HttpServer::Options options{
        .listen = {address->host, address->port, "--http_listen", kMaxHttpConnections}};
    if (address->tls) options.identity = [this] { return access_->identity(); };
    GK_ASSIGN(http_server_,
              HttpServer::Start(
                  options, std::bind_front(&StatusPages::Answer, &pages_, AuthorizerAt(*address))));
    LOG(INFO) << "Serving metrics and probes on " << address->Format(http_server_->port())
              << (address->tls ? " over TLS" : "");
    return {};
  }

  Result<> ServeApi(const RuntimeDir& runtime_dir) {
    const auto add_server = [this](const Authorizer& authorizer) -> RpcServer& {
      return rpc_servers_.emplace_back(node_.loop, router_, authorizer, audit_, counters_,
                                       recorder_);
    };
    if (const std::optional<ListenAddress>& address = options_.listen) {
      GK_ASSIGN(const uint16_t port,
                add_server(AuthorizerAt(*address))
                    .ServePort(address->host, address->port, options_.max_connection_age));
      LOG(INFO) << "Listening for " << (address->tls ? "mutual TLS" : "viewers") << " on "
                << address->Format(port);
    }
    if (options_.user_socket) {
      GK_TRY(add_server(Authorizer::Users(node_.users, admin_address_))
                 .ServeUsers(user_socket_, runtime_dir.user_socket));
      LOG(INFO) << "Listening for users on unix://" << runtime_dir.user_socket.native();
    }
    const Owner own = UserDirectory::Read(geteuid()).value_or(node_.users.Find(geteuid())).owner;
    GK_TRY(add_server(Authorizer::Socket(own)).ServeSocket(runtime_dir.api_socket));
    LOG(INFO) << "Listening for admins on " << admin_address_;
    pages_.OnReadiness([this](bool ready) {
      for (RpcServer& server : rpc_servers_) server.SetServing(ready);
    });
    return {};
  }

  void StartWork() {
    node_.Start();
    Spawn(node_.loop, [this] { return history_.Run(); });
    Spawn(node_.loop, [this] { return meter_.Run(); });
    Spawn(node_.loop, [this] { return contexts_.Run(); });
    Spawn(node_.loop, [this] { return tracker_.Run(); });
    Spawn(node_.loop, [this] { return Heartbeat(); });
    if (quota_file_) Spawn(node_.loop, [this] { return quota_file_->Run(); });
    if (access_ != nullptr) Spawn(node_.loop, [this] { return access_->Run(node_.loop); });
    Spawn(node_.loop, [this]() -> Async<> {
      const Result<> trusted = co_await node_.proc.CheckPids();
      LOG_IF(WARNING, !trusted && node_.inventory.attachment())
          << "Not acting on workloads. " << trusted.error().message;
      co_return trusted;
    });
  }

  Async<> Heartbeat() {
    while (true) {
      co_await Sleep(NextTick(std::chrono::seconds(1)) - Clock::now());
      pages_.Update();
      audit_.Flush();
      FlushLog();
    }
  }

  DaemonOptions options_;
  AccessFiles* access_;
  std::string instance_id_ = std::format("{:016x}", absl::Uniform<uint64_t>(absl::BitGen()));
  std::string admin_address_;
  TimeSource time_;
  Counters counters_;
  AuditLog audit_;
  Node node_;
  History history_{node_.loop, options_.state_dir};

  PropertyCache properties_{node_.loop, node_.launcher};
  ContextRegistry contexts_{node_.loop, node_.launcher, node_.admission, options_.contexts};
  Prober prober_{node_.loop, node_.inventory, node_.admission, node_.launcher, node_.records};
  DriverSwitch driver_switch_{node_.inventory, node_.records, node_.launcher, contexts_, prober_};
  HealthReporter reporter_{node_.inventory, node_.sampler, node_.events};
  ProcessTracker tracker_{node_.sampler, node_.records, node_.proc, node_.events};

  UsageMeter meter_{node_.sampler, node_.records, tracker_, node_.users, history_};

  NodeView view_{node_.inventory, node_.records,      node_.sampler, properties_,
                 contexts_,       options_.node_name, instance_id_,  options_.default_allow};
  LeaseView lease_view_{node_.records, node_.holds, node_.leases, node_.queue};
  std::unique_ptr<QuotaFile> quota_file_ =
      options_.quotas.empty() ? nullptr
                              : std::make_unique<QuotaFile>(
                                    node_.loop, options_.quotas, options_.state_dir,
                                    std::bind_front(&QueueScheduler::SetQuotas, &node_.scheduler));
  MemoryShortcut shortcut_{node_.sampler, node_.admission};
  TargetResolver targets_{node_.inventory, node_.admission, contexts_, node_.agents};
  ChangeRecorder recorder_{node_.inventory, audit_, node_.events};
  StatusPages pages_{
      node_.loop,
      node_.sampler,
      audit_,
      {options_.node_name, node_.inventory, node_.records, node_.holds, node_.waits, node_.sampler,
       tracker_, node_.xids, counters_, access_, quota_file_ ? &quota_file_->file() : nullptr},
      options_.healthz_needs_driver};
  Router router_;
  std::unique_ptr<HttpServer> http_server_;
  UserSocket user_socket_{node_.loop, node_.users};
  std::list<RpcServer> rpc_servers_;
};

Result<> OpenAndRun(const DaemonOptions& options) {
  std::unique_ptr<AccessFiles> access;
  if (options.access) {
    GK_ASSIGN(access, AccessFiles::Open(*options.access));
  }
  GK_ASSIGN(std::filesystem::path worker, FindWorker());
  GK_ASSIGN(const RuntimeDir runtime_dir, RuntimeDir::Claim(options.runtime_dir));
  GK_ASSIGN(StateFile state_file, StateFile::Open(options.state_dir));
  // Agents alone may take as many descriptors as the usual soft limit, and each server four times
  // that. A user's connection takes three.
  RaiseFileLimit(16 * Agents::kMaxConnections + 3 * UserSocket::kMaxConnections);
  return Daemon(options, std::move(worker), std::move(state_file), access.get()).Run(runtime_dir);
}

}  // namespace

Error Serve(const DaemonOptions& options) { return OpenAndRun(options).error(); }

}  // namespace gpukeeper
