#include "server/agent/lease_link.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <map>
#include <ranges>

#include "core/wire/file_passing.h"
#include "core/wire/frame.h"
#include "server/agent/hooks/accounts.h"
#include "server/agent/hooks/room_request.h"
#include "server/agent/options.h"

namespace gpukeeper::agent {
namespace {

using LinkClock = std::chrono::steady_clock;

// By then, a daemon that is stuck has been restarted.
constexpr std::chrono::seconds kMaxWaitWithoutToken{90};

// Appends the process's leases and their descriptors. The caller has the accounts' mutex.
void ListLeases(bool includes_restore, std::vector<std::unique_ptr<wire::LeaseFilesT>>& leases,
                std::vector<int>& files) {
  for (const GpuAccount& account : Accounts::Get().gpus | std::views::values) {
    for (const LeaseShare& lease : account.leases()) {
      const LeaseShare::Files& own = lease.files();
      if (own.is_for_restore && !includes_restore) continue;
      leases.push_back(std::make_unique<wire::LeaseFilesT>(
          wire::LeaseFilesT{.key = own.key,
                            .gpu = own.gpu,
                            .has_ledger = true,
                            .has_hold = own.hold.has_value(),
                            .is_for_restore = own.is_for_restore}));
      files.push_back(own.ledger.file().descriptor());
      if (own.hold) files.push_back(own.hold->descriptor);
    }
  }
}

// Without the mutex, since a daemon that is stalled can block it. Only the link's thread drops a
// lease meanwhile, so the descriptors stay open.
Result<> SendJoin(int link, int reply_socket) {
  wire::JoinT join;
  join.lease_tokens = Options::Get().lease_tokens;
  std::vector<int> files = {reply_socket};
  {
    const std::scoped_lock lock(Accounts::Get().mutex);
    ListLeases(/*includes_restore=*/true, join.leases, files);
  }
  return wire::SendDatagram(link, wire::Encode(std::move(join)), files);
}

Result<> Attach(wire::Datagram answer) {
  GK_ASSIGN(const wire::BodyUnion body, wire::DecodeFrame(answer.bytes));
  const wire::JoinedT* joined = body.AsJoined();
  if (joined == nullptr || answer.files.size() != 1 + wire::CountFiles(joined->leases))
    return Fail(Reason::kInternal, "The daemon did not send the process's leases.");
  auto next_file = std::make_move_iterator(answer.files.begin());
  GK_ASSIGN(BookingBoard board, BookingBoard::Open(*next_file++));
  std::map<std::string, std::vector<std::pair<std::string, std::optional<LeaseShare::Files>>>>
      by_gpu;
  for (const auto& lease : joined->leases | std::views::take(wire::kMaxJoinedLeases)) {
    std::optional<LeaseShare::Files> files;
    if (lease->has_ledger) {
      GK_ASSIGN(Ledger ledger, Ledger::Open(*next_file++));
      files.emplace(lease->key, lease->gpu, lease->is_for_restore, std::move(ledger));
      if (lease->has_hold) files->hold.emplace(*next_file++);
    }
    by_gpu[lease->gpu].emplace_back(lease->key, std::move(files));
  }

  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  Accounts::BeforeFilesChange();
  accounts.board = std::move(board);
  for (const std::string& gpu : by_gpu | std::views::keys) accounts.gpus.try_emplace(gpu);
  for (auto& [gpu, account] : accounts.gpus) account.SetLeases(std::move(by_gpu[gpu]));
  accounts.OnFilesChanged();
  accounts.Settle();
  return {};
}

}  // namespace

std::mutex& MutexOfNewLeases() {
  static std::mutex mutex;
  return mutex;
}

Result<> ReceiveLeases(int socket) {
  const std::scoped_lock lock(MutexOfNewLeases());
  return wire::ReceiveDatagram(socket).and_then(Attach);
}

Result<> SendLeases(int socket) {
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  if (!accounts.board) return Fail(Reason::kInternal, "The process has no leases.");
  wire::JoinedT joined;
  std::vector<int> files = {accounts.board->descriptor()};
  ListLeases(/*includes_restore=*/false, joined.leases, files);
  return wire::SendDatagram(socket, wire::Encode(std::move(joined)), files, MSG_DONTWAIT);
}

Result<> JoinLeases(const std::filesystem::path& agent_socket) {
  const std::string path = agent_socket.parent_path() / wire::kLeaseSocketName;
  GK_ASSIGN(const OwnedFile link, ConnectToLeases(path));
  {
    const std::scoped_lock lock(Accounts::Get().mutex);
    Accounts::Get().lease_socket = path;
  }
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return FailWithErrno("make a socket");
  const OwnedFile ours = OwnFile(ends[0]);
  std::optional<OwnedFile> theirs = OwnFile(ends[1]);

  static bool has_been_answered = false;
  // Without a token it may hold a lease by its pid or its pod, or none.
  if (!has_been_answered) {
    Accounts::Get().awaits_leases_until = Options::Get().lease_tokens.empty()
                                              ? LinkClock::now() + kMaxWaitWithoutToken
                                              : LinkClock::time_point::max();
  }
  const Cleanup stop_waiting([] { Accounts::Get().awaits_leases_until = LinkClock::time_point(); });
  GK_TRY(SendJoin(link.descriptor, theirs->descriptor));
  theirs.reset();
  // If the daemon ends, the kernel closes the other end. A child that was forked just now may keep
  // that open, so the daemon's own socket is looked at too.
  pollfd answer{.fd = ours.descriptor, .events = POLLIN};
  while (poll(&answer, 1, 1000) <= 0) {
    if (send(link.descriptor, "", 0, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno != EAGAIN)
      return FailWithErrno("reach the daemon");
  }
  GK_TRY(ReceiveLeases(ours.descriptor));
  has_been_answered = true;
  return {};
}

bool HasJoined() {
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  return accounts.board && accounts.board->HasDaemon();
}

Cleanup GiveCachesBack() {
  Accounts& accounts = Accounts::Get();
  const std::scoped_lock lock(accounts.mutex);
  // By GPU: its use, and its former bytes.
  std::map<std::string, std::pair<uint64_t, uint64_t>> before;
  for (auto& [gpu, account] : accounts.gpus) {
    before[gpu] = {account.used_bytes(), account.former_bytes()};
    // At once, since the job may allocate again before the release has ended.
    account.set_former_bytes(std::max(account.used_bytes(), account.former_bytes()));
  }
  return Cleanup([&accounts, before] {
    const std::scoped_lock lock_again(accounts.mutex);
    for (const auto& [gpu, bytes] : before) {
      GpuAccount& account = accounts.gpus.at(gpu);
      if (account.used_bytes() >= bytes.first) account.set_former_bytes(bytes.second);
    }
    accounts.Settle();
  });
}

}  // namespace gpukeeper::agent
