#include "server/agent/sibling_link.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <atomic>
#include <format>
#include <thread>

#include "core/base/owned_file.h"
#include "server/agent/hooks/accounts.h"
#include "server/agent/lease_link.h"
#include "server/agent/options.h"

namespace gpukeeper::agent {
namespace {

constexpr int kSiblingTimeoutMs = 200;
// A sibling needs a moment to notice that the daemon has gone.
constexpr std::chrono::seconds kMaxWaitForSibling{1};

std::atomic<int> sibling_listener = -1;

// 0 if it cannot be read.
ino_t MountNamespaceOf(std::string_view process) {
  struct stat status{};
  return stat(std::format("/proc/{}/ns/mnt", process).c_str(), &status) == 0 ? status.st_ino : 0;
}

bool MayHaveSiblings() { return !Options::Get().lease_tokens.empty() || Options::Get().is_in_pod; }

// In the abstract namespace, where a name ends with its socket.
sockaddr_un SiblingAddress() {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::format("gpukeeper-{}-{}-{:x}", getuid(), MountNamespaceOf("self"),
              std::hash<std::string>()(Options::Get().lease_tokens))
      .copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return address;
}

// Anyone can use such a name.
bool IsSibling(int connection) {
  ucred peer{};
  socklen_t size = sizeof peer;
  const ino_t own = MountNamespaceOf("self");
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == geteuid() && own != 0 && MountNamespaceOf(std::to_string(peer.pid)) == own;
}

OwnedFile NewSiblingSocket() {
  return OwnFile(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

bool BecomesReadable(int file, int timeout_ms) {
  pollfd wanted{.fd = file, .events = POLLIN};
  return poll(&wanted, 1, timeout_ms) > 0 && (wanted.revents & POLLIN) != 0;
}

bool HasBeenGivenLeases() {
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  return accounts.board.has_value();
}

std::chrono::steady_clock::time_point EndOfWaitForSibling() {
  static const auto end = std::chrono::steady_clock::now() + kMaxWaitForSibling;
  return end;
}

// Makes the limits that it has from notes those of its siblings too. They come with a board, which
// here is an empty one.
void TakeNotedLimitsAsGiven() {
  Result<BookingBoard> board =
      BookingBoard::Create().and_then(&BookingBoard::Share).and_then(BookingBoard::Open);
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  if (!board) return;
  Accounts::BeforeFilesChange();
  accounts.board = *std::move(board);
  accounts.OnFilesChanged();
}

}  // namespace

void AskSiblings() {
  if (!MayHaveSiblings() || HasBeenGivenLeases()) return;
  Accounts::Get().awaits_leases_until = EndOfWaitForSibling();
  const OwnedFile link = NewSiblingSocket();
  sockaddr_un address = SiblingAddress();
  if (connect(link.descriptor, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
      IsSibling(link.descriptor) && BecomesReadable(link.descriptor, kSiblingTimeoutMs) &&
      ReceiveLeases(link.descriptor))
    Accounts::Get().awaits_leases_until = std::chrono::steady_clock::time_point();
}

void ServeSiblings(std::chrono::milliseconds duration) {
  const auto end = std::chrono::steady_clock::now() + duration;
  if (MayHaveSiblings() && Accounts::Get().has_leases &&
      (HasBeenGivenLeases() || std::chrono::steady_clock::now() >= EndOfWaitForSibling())) {
    const OwnedFile listener = NewSiblingSocket();
    sibling_listener = listener.descriptor;
    sockaddr_un address = SiblingAddress();
    // It fails if another sibling is serving.
    const bool listens =
        bind(listener.descriptor, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
        listen(listener.descriptor, SOMAXCONN) == 0;
    if (listens && !HasBeenGivenLeases()) TakeNotedLimitsAsGiven();
    while (listens && std::chrono::steady_clock::now() < end &&
           BecomesReadable(listener.descriptor, static_cast<int>(duration.count()))) {
      const OwnedFile link = OwnFile(accept4(listener.descriptor, nullptr, nullptr, SOCK_CLOEXEC));
      if (IsSibling(link.descriptor)) std::ignore = SendLeases(link.descriptor);
    }
    sibling_listener = -1;
  }
  std::this_thread::sleep_until(end);
}

void CloseSiblingSocket() {
  if (const int file = sibling_listener.exchange(-1); file >= 0) close(file);
}

}  // namespace gpukeeper::agent
