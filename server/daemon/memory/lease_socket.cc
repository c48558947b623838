#include "server/daemon/memory/lease_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <ranges>

#include "absl/log/log.h"
#include "asio/as_tuple.hpp"
#include "common/text.h"
#include "core/base/text_file.h"
#include "core/nvml/readings.h"
#include "core/wire/frame.h"

namespace gpukeeper {
namespace {

constexpr size_t kMaxUnanswered = 64;

// Takes their files out of the request, whose first is for the answer.
Result<std::map<std::string, Hold>> TakeOffers(const wire::JoinT& join,
                                               std::vector<OwnedFile>& files) {
  if (files.size() != 1 + wire::CountFiles(join.leases))
    return Fail(Reason::kInvalidArgument, "Its descriptors do not match its leases.");
  std::map<std::string, Hold> offers;
  auto next = std::make_move_iterator(files.begin() + 1);
  for (const auto& lease : join.leases) {
    if (!lease->has_ledger) continue;
    // Any other kind of file could block as it is closed.
    if (fcntl(next.base()->descriptor, F_GET_SEALS) < 0)
      return Fail(Reason::kInvalidArgument, "It offers no ledger.");
    GK_ASSIGN(Ledger ledger, Ledger::Open(*next++));
    Hold& hold = offers.insert_or_assign(lease->key, Hold{std::move(ledger)}).first->second;
    if (lease->has_hold) hold.file.emplace(*next++);
  }
  return offers;
}

}  // namespace

Result<> LeaseSocket::Listen(const std::filesystem::path& path) {
  GK_TRY(holds_->board().transform([](const BookingBoard&) {}));
  unlink(path.c_str());
  try {
    socket_ = {*loop_, path.native()};
    socket_.set_option(asio::detail::socket_option::boolean<SOL_SOCKET, SO_PASSCRED>(true));
    std::filesystem::permissions(path, std::filesystem::perms(DEFFILEMODE));
  } catch (const std::system_error& error) {
    return Fail(Reason::kInternal, "Could not listen on {}: {}.", path.native(),
                error.code().message());
  }
  reunion_end_ = Clock::now() + std::chrono::seconds(1);
  for (const LeaseRecord* lease : records_->LeasesOn("")) {
    if (!lease->members.empty()) claimed_at_start_.insert(KeyOf(*lease));
  }
  Spawn(*loop_, [this] { return ReceiveForever(); });
  return {};
}

Async<> LeaseSocket::ReceiveForever() {
  while (true) {
    // A flood waits in the kernel's queue.
    while (unanswered_ >= kMaxUnanswered) co_await Sleep(std::chrono::milliseconds(5));
    co_await socket_.async_wait(asio::socket_base::wait_read, asio::as_tuple(asio::use_awaitable));
    Result<wire::Datagram> received = wire::ReceiveDatagram(socket_.native_handle());
    if (!received || received->files.empty()) continue;
    ++unanswered_;
    Spawn(*loop_,
          [this, request = std::make_shared<wire::Datagram>(*std::move(received))]() -> Async<> {
            const Result<> answered = co_await Answer(*request);
            LOG_IF_EVERY_N_SEC(WARNING, !answered, 60)
                << "Could not give an agent its leases. " << answered.error().message;
            holds_->Discard(std::move(request->files));
            --unanswered_;
            co_return answered;
          });
  }
}

Async<> LeaseSocket::Answer(wire::Datagram& request) {
  GK_CO_ASSIGN(const wire::BodyUnion body, wire::DecodeFrame(request.bytes));
  if (const wire::AskForRoomT* ask = body.AsAskForRoom())
    co_return co_await waits_->Add(request.sender, *ask, request.files);
  const wire::JoinT* join = body.AsJoin();
  if (join == nullptr) co_return Fail(Reason::kInvalidArgument, "It did not ask for them.");
  GK_CO_ASSIGN(Offers offers, TakeOffers(*join, request.files));
  std::map<std::string, ino_t> known;
  for (const auto& [key, hold] : offers) known[key] = hold.ledger.file().inode();
  std::set<std::string> tokens;
  for (const std::string_view token : SplitText(
           std::string_view(join->lease_tokens).substr(0, wire::kMaxTokensBytes), kListSeparators))
    tokens.emplace(token);

  const bool shows_token = !tokens.empty();
  std::vector<LeaseRecord> leases = co_await holders_->OnJoin(request.sender, std::move(tokens));
  LOG_IF_EVERY_N_SEC(WARNING, shows_token && leases.empty() && offers.empty(), 1)
      << "The GPUKEEPER_LEASE of process " << request.sender
      << " names no lease, so it has no limit and no guarantee. The lease may have expired.";
  leases.resize(std::min(leases.size(), wire::kMaxJoinedLeases - 1));
  for (const LeaseRecord& lease : leases) co_await Provide(lease, offers);
  for (Hold& unwanted : offers | std::views::values) {
    if (unwanted.file) request.files.push_back(*std::move(unwanted.file));
  }
  co_return Reply(request, leases, known);
}

asio::awaitable<void> LeaseSocket::Provide(LeaseRecord lease, Offers& offers) {
  const auto lacks_ledger = [&] {
    const LeaseRecord* current = table_->Current(lease);
    return current != nullptr && current->state == LeaseRecord::State::kClaimed &&
           !nvml::IsMigUuid(lease.gpu) && !holds_->Find(lease);
  };
  if (!lacks_ledger()) co_return;
  if (auto offer = offers.extract(KeyOf(lease))) {
    holds_->Adopt(*table_->Current(lease), std::move(offer.mapped()));
    co_return;
  }
  while (lacks_ledger() && claimed_at_start_.contains(KeyOf(lease)) && Clock::now() < reunion_end_)
    co_await Sleep(std::chrono::milliseconds(20));
  if (!lacks_ledger()) co_return;
  std::ignore = co_await holds_->MakeEmpty(*table_->Current(lease));
  const LeaseRecord* current = table_->Current(lease);
  if (current != nullptr && current->state == LeaseRecord::State::kClaimed) {
    holds_->Publish(*current);
  } else {
    holds_->Release(lease);
  }
}

Result<> LeaseSocket::Reply(const wire::Datagram& request, const std::vector<LeaseRecord>& leases,
                            const std::map<std::string, ino_t>& known) const {
  GK_ASSIGN(const OwnedFile board, holds_->board()->Share());
  std::vector<int> files = {board.descriptor};
  wire::JoinedT joined;
  const auto add = [&](const LeaseRecord& lease, bool is_for_restore) {
    const std::shared_ptr<const Hold> hold = holds_->Find(lease);
    if (!hold || (hold->file && !hold->is_in_pieces())) return;
    const auto own = known.find(KeyOf(lease));
    // A second descriptor of its ledger would end the agent's locks as it is closed.
    const bool is_new = own == known.end() || own->second != hold->ledger.file().inode();
    joined.leases.push_back(
        std::make_unique<wire::LeaseFilesT>(wire::LeaseFilesT{.key = KeyOf(lease),
                                                              .gpu = lease.gpu,
                                                              .has_ledger = is_new,
                                                              .has_hold = is_new && hold->file,
                                                              .is_for_restore = is_for_restore}));
    if (is_new) files.push_back(hold->ledger.file().descriptor());
    if (is_new && hold->file) files.push_back(hold->file->descriptor);
  };
  for (const auto& [process, suspension] : records_->journal().suspensions) {
    if (process.pid == request.sender && joined.leases.empty())
      add(LeaseForRestore(suspension), true);
  }
  for (const LeaseRecord& lease : leases) add(lease, false);
  return wire::SendDatagram(request.files[0].descriptor, wire::Encode(std::move(joined)), files,
                            MSG_DONTWAIT);
}

}  // namespace gpukeeper
