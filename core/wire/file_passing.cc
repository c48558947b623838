#include "core/wire/file_passing.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/bytes.h"

namespace gpukeeper::wire {
namespace {

constexpr size_t kMaxDatagramBytes = 16 * kKiB;
constexpr size_t kMaxDatagramFiles = 2 * kMaxJoinedLeases + 1;

struct Envelope {
  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDatagramFiles * sizeof(int)) +
                                        CMSG_SPACE(sizeof(ucred))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
};

// A workload with a closed standard stream would print into the file.
OwnedFile OwnAboveStandardStreams(int file) {
  OwnedFile owned = OwnFile(file);
  if (file > STDERR_FILENO) return owned;
  return OwnFile(fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

}  // namespace

Result<> SendDatagram(int socket, std::span<const uint8_t> bytes, std::span<const int> files,
                      int flags) {
  if (files.size() > kMaxDatagramFiles)
    return Fail(Reason::kInternal, "A message cannot carry {} descriptors.", files.size());
  Envelope envelope{{const_cast<uint8_t*>(bytes.data()), bytes.size()}};
  const cmsghdr header{
      .cmsg_len = CMSG_LEN(files.size_bytes()), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(envelope.control.data(), &header, sizeof header);
  std::ranges::copy(std::as_bytes(files),
                    reinterpret_cast<std::byte*>(envelope.control.data() + CMSG_LEN(0)));
  envelope.message.msg_controllen = files.empty() ? 0 : CMSG_SPACE(files.size_bytes());
  if (sendmsg(socket, &envelope.message, flags | MSG_NOSIGNAL) < 0)
    return FailWithErrno("send descriptors");
  return {};
}

Result<Datagram> ReceiveDatagram(int socket) {
  Datagram received{std::vector<uint8_t>(kMaxDatagramBytes)};
  Envelope envelope{{received.bytes.data(), received.bytes.size()}};
  const ssize_t size = recvmsg(socket, &envelope.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return FailWithErrno("receive descriptors");
  received.bytes.resize(size);
  for (cmsghdr* header = CMSG_FIRSTHDR(&envelope.message); header != nullptr;
       header = CMSG_NXTHDR(&envelope.message, header)) {
    if (header->cmsg_type == SCM_CREDENTIALS)
      std::memcpy(&received.sender, CMSG_DATA(header), sizeof received.sender);
    if (header->cmsg_type != SCM_RIGHTS) continue;
    std::vector<int> files((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(files.data(), CMSG_DATA(header), files.size() * sizeof(int));
    for (const int file : files) received.files.push_back(OwnAboveStandardStreams(file));
  }
  if ((envelope.message.msg_flags & MSG_CTRUNC) != 0)
    return Fail(Reason::kInternal, "The process has too many files open. Raise its limit.");
  return received;
}

}  // namespace gpukeeper::wire
