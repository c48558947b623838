#include "core/wire/file_passing.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace gpukeeper::wire {
namespace {

// One byte, and room for one descriptor.
struct Envelope {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
};

}  // namespace

Result<> SendFile(int socket, int file) {
  Envelope envelope;
  const cmsghdr header{
      .cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(envelope.control.data(), &header, sizeof header);
  std::memcpy(envelope.control.data() + CMSG_LEN(0), &file, sizeof file);
  if (sendmsg(socket, &envelope.message, MSG_NOSIGNAL) < 0)
    return FailWithErrno("hand a descriptor to the daemon");
  return {};
}

Result<int> ReceiveFile(int socket) {
  Envelope envelope;
  if (recvmsg(socket, &envelope.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0)
    return FailWithErrno("take a descriptor from a worker");
  const cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS)
    return Fail(Reason::kInternal, "The daemon has too many files open. Raise its limit.");
  int file = -1;
  std::memcpy(&file, CMSG_DATA(header), sizeof file);
  return file;
}

}  // namespace gpukeeper::wire
