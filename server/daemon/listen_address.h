#ifndef GPUKEEPER_SERVER_DAEMON_LISTEN_ADDRESS_H_
#define GPUKEEPER_SERVER_DAEMON_LISTEN_ADDRESS_H_

#include <optional>
#include <string>
#include <string_view>

#include "core/base/error.h"

namespace gpukeeper {

struct ListenAddress {
  // Without brackets. Empty for every address.
  std::string host;
  uint16_t port;
  bool tls;

  // "HOST:PORT", with the port that was bound.
  std::string Format(int bound_port) const;
};

// The flags that decide one listener.
struct ListenFlags {
  // The names of the flag for the address, and of the one for `insecure`.
  std::string_view flag;
  std::string_view insecure_flag;
  std::string address;
  bool has_certificates = false;
  // Plaintext, wherever it listens.
  bool insecure = false;
};

// Refuses plaintext beyond loopback that was not asked for. An empty address is none.
Result<std::optional<ListenAddress>> ParseListenAddress(const ListenFlags& flags);

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_LISTEN_ADDRESS_H_
