#ifndef GPUKEEPER_CLIENT_EXTENDER_SERVER_H_
#define GPUKEEPER_CLIENT_EXTENDER_SERVER_H_

#include <memory>
#include <string>

#include "client/extender/extender.h"

namespace gpukeeper::extender {

// Serves /filter, /prioritize and /bind over mutual TLS, and /readyz, to one caller.
class Server {
 public:
  struct Options {
    std::string host;
    // 0 picks one.
    uint16_t port = 0;
    // With tls.crt, tls.key and the ca.crt that signs the caller. Read again for each connection.
    std::string tls_folder;
    // The DNS name in the caller's certificate.
    std::string caller;
  };

  static absl::StatusOr<std::unique_ptr<Server>> Start(Options options, Extender& extender);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  // Waits for the calls under way.
  ~Server();

  int port() const;

 private:
  struct Parts;
  explicit Server(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace gpukeeper::extender

#endif  // GPUKEEPER_CLIENT_EXTENDER_SERVER_H_
