#ifndef GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_SERVER_H_
#define GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_SERVER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/net/http_server.h"
#include "integrations/kubernetes/extender/extender.h"

namespace gpukeeper::kubernetes {

struct ServerOptions {
  std::string host;
  // 0 picks one.
  uint16_t port = 0;
  // With tls.crt, tls.key and the ca.crt that signs the caller. Read again for each connection.
  std::string tls_folder;
  // The DNS name in the caller's certificate.
  std::string caller;
};

// Serves /filter, /prioritize and /bind over mutual TLS, and /readyz, to one caller.
absl::StatusOr<std::unique_ptr<HttpServer>> StartServer(const ServerOptions& options,
                                                        Extender& extender);

}  // namespace gpukeeper::kubernetes

#endif  // GPUKEEPER_INTEGRATIONS_KUBERNETES_EXTENDER_SERVER_H_
