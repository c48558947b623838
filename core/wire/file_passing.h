#ifndef GPUKEEPER_CORE_WIRE_FILE_PASSING_H_
#define GPUKEEPER_CORE_WIRE_FILE_PASSING_H_

#include <sys/types.h>

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/error.h"
#include "core/base/owned_file.h"

namespace gpukeeper::wire {

// A worker has a datagram socket under this number, on which it exchanges descriptors with the
// daemon.
inline constexpr int kFileSocket = 3;

// The daemon's datagram socket for Join messages, in the folder of its agent.sock.
inline constexpr const char* kLeaseSocketName = "lease.sock";
// A process is given this many leases at most.
inline constexpr size_t kMaxJoinedLeases = 64;

struct Datagram {
  std::vector<uint8_t> bytes;
  // They are closed on exec, and none has the number of a standard stream.
  std::vector<OwnedFile> files;
  // On a socket with SO_PASSCRED. 0 if the sender is outside this pid namespace.
  pid_t sender = 0;
};

// `flags` are sendmsg's.
Result<> SendDatagram(int socket, std::span<const uint8_t> bytes, std::span<const int> files,
                      int flags = 0);

// Does not wait.
Result<Datagram> ReceiveDatagram(int socket);

}  // namespace gpukeeper::wire

#endif  // GPUKEEPER_CORE_WIRE_FILE_PASSING_H_
