#ifndef GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_OPTIONS_H_
#define GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_OPTIONS_H_

#include <chrono>
#include <optional>
#include <string>

#include "gpukeeper/cancellation.h"

namespace gpukeeper {

// Either a folder, or PEM text.
struct TlsOptions {
  // Holds tls.crt, tls.key and ca.crt, as a Kubernetes Secret does. Changes are picked up.
  std::string dir;
  // Who may have signed the server's certificate. Empty for the system's authorities.
  std::string ca_pem;
  // The client's own. Both or neither.
  std::string certificate_pem;
  std::string private_key_pem;
  // The name in the server's certificate. Empty for the address's host.
  std::string server_name = "gpukeeper";
};

// For any call that the daemon was too busy to begin, and for calls that are safe to repeat when it
// is unreachable or shutting down. A watch uses only the pauses.
struct RetryOptions {
  // 1 never retries.
  int max_attempts = 5;
  // The pause doubles from the first to the longest, and is shortened at random by up to half.
  std::chrono::milliseconds first_pause{100};
  std::chrono::milliseconds longest_pause{2000};
};

struct ConnectionOptions {
  // "HOST:PORT", "HOST" for port 9470, or a socket as "unix:///path" or "/path".
  // Empty for what DefaultAddress() is when the connection is made.
  std::string address;
  // If absent: for a port, the folder in $GPUKEEPER_TLS_DIR if that is set, or else plaintext.
  std::optional<TlsOptions> tls;
  // For each call, its retries included.
  std::chrono::milliseconds timeout{30'000};
  RetryOptions retry;
  // For the event history: the reason of each change whose request gives none.
  std::string reason;
};

struct CallOptions {
  // In place of the connection's.
  std::optional<std::chrono::milliseconds> timeout;
  std::optional<Cancellation> cancellation;
};

// $GPUKEEPER_SERVER, or else the socket in $GPUKEEPER_RUNTIME_DIR. With neither set, the first that
// this user can connect to of /tmp/gpukeeper-$UID/api.sock, where ./run serves,
// /run/gpukeeper/api.sock and /run/gpukeeper/user.sock. Otherwise 127.0.0.1:9470.
std::string DefaultAddress();

// The path on which the daemon at `address` serves agents. Empty unless that is a socket's address.
std::string AgentSocketBeside(const std::string& address);

}  // namespace gpukeeper

#endif  // GPUKEEPER_CLIENT_LIB_INCLUDE_GPUKEEPER_OPTIONS_H_
