#ifndef GPUKEEPER_CORE_WIRE_FILE_PASSING_H_
#define GPUKEEPER_CORE_WIRE_FILE_PASSING_H_

#include "core/base/error.h"

namespace gpukeeper::wire {

// A worker has a datagram socket under this number, on which it hands descriptors to the daemon.
inline constexpr int kFileSocket = 3;

Result<> SendFile(int socket, int file);
// Does not wait. The caller owns the result, which is closed on exec.
Result<int> ReceiveFile(int socket);

}  // namespace gpukeeper::wire

#endif  // GPUKEEPER_CORE_WIRE_FILE_PASSING_H_
