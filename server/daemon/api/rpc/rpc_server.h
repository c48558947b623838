#ifndef GPUKEEPER_SERVER_DAEMON_API_RPC_RPC_SERVER_H_
#define GPUKEEPER_SERVER_DAEMON_API_RPC_RPC_SERVER_H_

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "common/net/listener.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/passive_listener.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/daemon/api/rpc/dispatcher.h"
#include "server/daemon/api/rpc/tls_credentials.h"
#include "server/daemon/api/rpc/user_socket.h"

namespace gpukeeper {

// The API over gRPC on one address, with reflection and health. Each server has its own limits, so
// that a flood on the network leaves api.sock alone. For the loop's thread.
class RpcServer {
 public:
  RpcServer(Loop& loop, const Router& router, const Authorizer& authorizer, AuditLog& audit,
            Counters& counters, const ChangeRecorder& recorder);

  // Call one of these three, once. Only the socket's owner can use it.
  Result<> ServeSocket(const std::filesystem::path& path);
  // `socket` hands over the connections.
  Result<> ServeUsers(UserSocket& socket, const std::filesystem::path& path);
  // With TLS, a client must connect again after `max_connection_age`, and so show its certificate
  // again. Returns the port.
  Result<uint16_t> ServePort(const std::string& host, uint16_t port,
                             std::chrono::milliseconds max_connection_age);

  // What health checks say, of the server and of each service. At first, not serving.
  void SetServing(bool serving);
  // Tells watchers that the daemon is shutting down.
  void EndStreams() { dispatcher_.EndStreams(); }
  // Once the loop has stopped. Takes no more calls, and cancels those that do not end soon.
  void Shutdown();

 private:
  bool Build(grpc::ServerBuilder& builder);
  void Accept(int socket);
  void Protect(const std::string& peer) const;

  const Router* router_;
  Authorizer authorizer_;
  AuditLog* audit_;
  Dispatcher dispatcher_;
  // By full name.
  std::map<std::string, std::unique_ptr<grpc::Service>> services_;
  TlsCredentials tls_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::PassiveListener> acceptor_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_API_RPC_RPC_SERVER_H_
