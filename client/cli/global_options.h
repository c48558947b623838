#ifndef GPUKEEPER_CLIENT_CLI_GLOBAL_OPTIONS_H_
#define GPUKEEPER_CLIENT_CLI_GLOBAL_OPTIONS_H_

#include <chrono>

#include "client/cli/command.h"

namespace gpukeeper::cli {

// What every command takes.
struct GlobalOptions {
  ConnectionOptions connection{.timeout = std::chrono::seconds(60), .retry = {.max_attempts = 3}};
  bool json = false;

  TlsOptions& tls() { return connection.tls ? *connection.tls : connection.tls.emplace(); }
};

void AddGlobalOptions(const Command& program, GlobalOptions& options);

}  // namespace gpukeeper::cli

#endif  // GPUKEEPER_CLIENT_CLI_GLOBAL_OPTIONS_H_
