#ifndef GPUKEEPER_SERVER_DAEMON_RUNTIME_DIR_H_
#define GPUKEEPER_SERVER_DAEMON_RUNTIME_DIR_H_

#include <filesystem>

#include "core/base/error.h"
#include "core/base/owned.h"

namespace gpukeeper {

// The folder of the daemon's sockets, which no other daemon can use while this object lives.
struct RuntimeDir {
  // Creates the folder if need be. Refuses one in which another user could swap the socket.
  static Result<RuntimeDir> Claim(const std::filesystem::path& folder);

  std::filesystem::path api_socket;
  std::filesystem::path user_socket;
  // In a folder of its own, which workloads can mount and which outlasts the daemon.
  std::filesystem::path agent_socket;
  Cleanup release;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_RUNTIME_DIR_H_
