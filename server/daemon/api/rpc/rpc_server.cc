#include "server/daemon/api/rpc/rpc_server.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <ranges>

#include "absl/log/log.h"
#include "absl/strings/str_replace.h"
#include "core/base/bytes.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/impl/server_callback_handlers.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/resource_quota.h"

namespace gpukeeper {
namespace {

constexpr std::chrono::seconds kShutdownGrace{1};
constexpr size_t kMaxRpcConnections = 4096;

// docs/api.md states these.
void SetLimits(grpc::ServerBuilder& builder, int max_message_bytes = 4 * kMiB,
               int max_streams = 8192) {
  builder.SetMaxReceiveMessageSize(max_message_bytes);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, max_streams);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
  // The threads are reflection's, which takes one for each call.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(512 * kMiB).SetMaxThreads(64));
}

// A service that hands over each request unparsed. It registers its methods as generated code does
// for the raw callback API. Unlike gRPC's generic service, it shows in reflection.
class RawService final : public grpc::Service {
 public:
  RawService(const std::string& name, const Router& router, Dispatcher& dispatcher) {
    namespace rpc = grpc::internal;
    using Bytes = grpc::ByteBuffer;
    int index = 0;
    for (const Method& method : router.methods() | std::views::values) {
      if (method.service != name) continue;
      const auto type =
          method.stream ? rpc::RpcMethod::SERVER_STREAMING : rpc::RpcMethod::NORMAL_RPC;
      AddMethod(new rpc::RpcServiceMethod(method.path.c_str(), type, nullptr));
      if (method.stream) {
        MarkMethodRawCallback(index++,
                              new rpc::CallbackServerStreamingHandler<Bytes, Bytes>(
                                  [&](grpc::CallbackServerContext* context, const Bytes* request) {
                                    return dispatcher.StartStream(method, *context, *request);
                                  }));
      } else {
        MarkMethodRawCallback(
            index++,
            new rpc::CallbackUnaryHandler<Bytes, Bytes>(
                [&](grpc::CallbackServerContext* context, const Bytes* request, Bytes* response) {
                  return dispatcher.StartUnary(method, *context, *request, *response);
                }));
      }
    }
  }
};

}  // namespace

RpcServer::RpcServer(Loop& loop, const Router& router, const Authorizer& authorizer,
                     AuditLog& audit, Counters& counters, const ChangeRecorder& recorder)
    : router_(&router),
      authorizer_(authorizer),
      audit_(&audit),
      dispatcher_(loop, authorizer, audit, counters, recorder,
                  authorizer.files() != nullptr ? std::bind_front(&RpcServer::Protect, this)
                                                : Dispatcher::OnPrivilegedPeer()) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

Result<> RpcServer::ServeSocket(const std::filesystem::path& path) {
  grpc::ServerBuilder builder;
  SetLimits(builder);
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, kMaxRpcConnections);
  builder.AddListeningPort("unix://" + path.string(), grpc::InsecureServerCredentials());
  // The socket is its owner's alone from the moment that it exists.
  const mode_t old_mask = umask(S_IXUSR | S_IRWXG | S_IRWXO);
  const bool built = Build(builder);
  umask(old_mask);
  if (built) return {};
  return Fail(Reason::kInUse,
              "Could not listen on unix://{}. If it is taken, pick another with --runtime_dir.",
              path.native());
}

Result<> RpcServer::ServeUsers(UserSocket& socket, const std::filesystem::path& path) {
  grpc::ServerBuilder builder;
  // So low that all of one user's connections cannot fill the buffers that users share.
  SetLimits(builder, 8 * kKiB, 64);
  builder.experimental().AddPassiveListener(grpc::InsecureServerCredentials(), acceptor_);
  if (!Build(builder)) return Fail(Reason::kInternal, "gRPC could not start a server.");
  return socket.Listen(path, std::bind_front(&RpcServer::Accept, this));
}

Result<uint16_t> RpcServer::ServePort(const std::string& host, uint16_t port,
                                      std::chrono::milliseconds max_connection_age) {
  GK_ASSIGN(listener_, Listener::Bind({host, port, "--listen", kMaxRpcConnections}));
  grpc::ServerBuilder builder;
  SetLimits(builder);
  std::shared_ptr<grpc::ServerCredentials> credentials = grpc::InsecureServerCredentials();
  if (authorizer_.files() != nullptr) {
    GK_ASSIGN(tls_, TlsCredentials::Create(authorizer_, *audit_));
    credentials = tls_.credentials;
    // Calls under way go on, for as long as they take.
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               static_cast<int>(max_connection_age.count()));
  }
  builder.experimental().AddPassiveListener(credentials, acceptor_);
  if (!Build(builder)) return Fail(Reason::kInternal, "gRPC could not start a server.");
  listener_->Start([this](int socket, const RemoteAddress& /*peer*/) {
    fcntl(socket, F_SETFL, O_NONBLOCK);
    Accept(socket);
  });
  return listener_->port();
}

void RpcServer::SetServing(bool serving) {
  grpc::HealthCheckServiceInterface& health = *server_->GetHealthCheckService();
  health.SetServingStatus(serving);
  for (const std::string& name : services_ | std::views::keys)
    health.SetServingStatus(name, serving);
}

void RpcServer::Shutdown() {
  dispatcher_.RecordUnfinishedChanges();
  if (listener_) listener_->StopAccepting();
  server_->GetHealthCheckService()->Shutdown();
  server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
}

bool RpcServer::Build(grpc::ServerBuilder& builder) {
  for (const Method& method : router_->methods() | std::views::values) {
    std::unique_ptr<grpc::Service>& service = services_[method.service];
    if (service) continue;
    service = std::make_unique<RawService>(method.service, *router_, dispatcher_);
    builder.RegisterService(service.get());
  }
  server_ = builder.BuildAndStart();
  if (server_) SetServing(false);
  return server_ != nullptr;
}

void RpcServer::Accept(int socket) {
  const absl::Status taken = acceptor_->AcceptConnectedFd(socket);
  LOG_IF_EVERY_N_SEC(ERROR, !taken.ok(), 60) << "gRPC refuses a connection: " << taken;
}

// gRPC names a peer as in "ipv4:10.0.0.1:443" or "ipv6:%5B::1%5D:443".
void RpcServer::Protect(const std::string& peer) const {
  const std::string bare =
      absl::StrReplaceAll(peer.substr(peer.find(':') + 1), {{"%5B", ""}, {"%5D", ""}});
  const size_t colon = bare.rfind(':');
  listener_->Protect({bare.substr(0, colon), bare.substr(colon + 1)});
}

}  // namespace gpukeeper
