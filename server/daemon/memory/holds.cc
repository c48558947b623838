#include "server/daemon/memory/holds.h"

#include <algorithm>
#include <chrono>
#include <format>
#include <utility>

#include "common/units.h"
#include "core/base/bytes.h"
#include "core/nvml/readings.h"
#include "server/daemon/memory/daemon_reservations.h"
#include "server/daemon/memory/snapshot.h"

namespace gpukeeper {
namespace {

// The largest hold that an H100 grants is 2.2 MiB below what is free.
constexpr uint64_t kDriversShare = 8 * kMiB;
constexpr std::chrono::seconds kHoldTimeout{10};
constexpr std::chrono::seconds kWorkerIdleTimeout{10};

void WriteTerms(const LeaseRecord& lease, const Ledger& ledger) {
  Ledger::Data& data = ledger.data();
  data.size_bytes = lease.size_bytes;
  data.limit_bytes = lease.limit_bytes;
  data.lent_bytes = lease.lent_bytes;
  data.is_set_aside = !lease.set_aside.empty();
  // A Slurm job's next process may be in a container that lacks the agent.
  const bool may_lack_gate = lease.holder.slurm_job_id != 0 && lease.members.empty();
  // A process without a gate would fail against the hold. After a restart, one with a gate may be
  // seen before it has said so.
  data.may_hold = lease.set_aside.empty() && !may_lack_gate &&
                  std::ranges::all_of(lease.ungated, [&](const ProcessKey& process) {
                    return ledger.LiveMembers().contains(process.pid);
                  });
}

}  // namespace

std::string KeyOf(const LeaseRecord& lease) {
  return std::format("{}@{}", lease.id, lease.create_time.time_since_epoch().count());
}

LeaseRecord LeaseForRestore(const SuspensionRecord& suspension) {
  return {.id = "restore of " + suspension.process.Format(),
          .gpu = suspension.gpu,
          .size_bytes = RoundUp(suspension.size_bytes, kDevicePageBytes) + kRestoreOverhead,
          .limit_bytes = 0,
          .members = {suspension.process},
          .create_time = suspension.start_time};
}

std::shared_ptr<const Hold> Holds::Find(const LeaseRecord& lease) const {
  const auto found = holds_.find(KeyOf(lease));
  return found == holds_.end() ? nullptr : found->second;
}

bool Holds::AwaitsAgent(const LeaseRecord& lease) const {
  return lease.has_had_gate && !lease.members.empty() && !nvml::IsMigUuid(lease.gpu) &&
         !Find(lease);
}

Async<> Holds::AskWorker(std::string gpu, Hold& hold, uint64_t most_bytes) {
  const auto known = workers_.find(gpu);
  std::shared_ptr<Worker> worker = known == workers_.end() ? nullptr : known->second.worker;
  if (!worker || worker->end()) {
    GK_CO_ASSIGN(worker, launcher_->Start(gpu));
  }
  workers_[gpu] = {worker, Clock::now() + kHoldTimeout};
  const Cleanup watchdog = worker->StopAfter(kHoldTimeout);
  std::vector<int> files(1, hold.ledger.file().descriptor());
  if (hold.file) files.push_back(hold.file->descriptor);
  // Its socket takes descriptors for as long as it lives.
  Result<> done = worker->GiveFiles(files).transform_error([](const Error& error) {
    return Error{Reason::kBusy, "The worker that makes holds has ended. " + error.message};
  });
  if (done) done = co_await worker->Ask<void>(gpu, wire::HoldT{.bytes = most_bytes}, kNoDeadline);
  workers_[gpu] = {worker, Clock::now()};
  if (done && !hold.file)
    done = worker->TakeFile().transform([&](OwnedFile file) { hold.file = std::move(file); });
  if (done) co_return done;
  // With it go the descriptors that are on their way.
  worker->Stop({});
  workers_.erase(gpu);
  co_return std::unexpected(Worker::WithoutCure(done.error()));
}

Async<uint64_t> Holds::Take(LeaseRecord lease, uint64_t free_bytes) {
  GK_CO_ASSIGN(const Cleanup lock, co_await worker_mutexes_[lease.gpu].Lock(kNoDeadline));
  const uint64_t room =
      SaturatingSubtract(free_bytes, kDriversShare) / kDevicePageBytes * kDevicePageBytes;
  if (const auto found = holds_.find(KeyOf(lease)); found != holds_.end()) {
    const std::shared_ptr<Hold> hold = found->second;
    if (!hold->is_in_pieces()) co_return Fail(Reason::kUnsupported, "This hold cannot be changed.");
    GK_CO_TRY(co_await AskWorker(lease.gpu, *hold, room));
    co_return hold->ledger.HoldBytes();
  }
  const uint64_t bytes = std::min(RoundUp(lease.unlent_bytes(), kDevicePageBytes), room);
  if (bytes == 0) co_return bytes;
  GK_CO_ASSIGN(Ledger ledger, Ledger::Create());
  WriteTerms(lease, ledger);
  std::shared_ptr<Hold> hold = std::make_shared<Hold>(std::move(ledger));
  GK_CO_TRY(co_await AskWorker(lease.gpu, *hold, bytes));
  const uint64_t held = hold->is_in_pieces() ? hold->ledger.HoldBytes() : bytes;
  if (held < std::min(bytes, hold->ledger.HoldTarget())) {
    std::ignore = co_await Close(lease.gpu, std::move(hold)).Wait(Clock::now() + kHoldTimeout);
    co_return Fail(Reason::kOutOfMemory, "Could not hold {}: the GPU is out of memory.",
                   FormatBytes(bytes));
  }
  holds_[KeyOf(lease)] = std::move(hold);
  co_return held;
}

Async<> Holds::MakeEmpty(LeaseRecord lease) {
  GK_CO_ASSIGN(const Cleanup lock, co_await worker_mutexes_[lease.gpu].Lock(kNoDeadline));
  if (Find(lease)) co_return Result<>();
  GK_CO_ASSIGN(Ledger ledger, Ledger::Create());
  Hold hold{std::move(ledger)};
  std::ignore = co_await AskWorker(lease.gpu, hold, 0);
  if (!hold.is_in_pieces()) hold.file.reset();
  Adopt(lease, std::move(hold));
  co_return Result<>();
}

void Holds::Adopt(const LeaseRecord& lease, Hold hold) {
  const auto adopted = std::make_shared<Hold>(std::move(hold));
  WriteTerms(lease, adopted->ledger);
  holds_.emplace(KeyOf(lease), adopted);
}

void Holds::Publish(const LeaseRecord& lease) const {
  if (const std::shared_ptr<const Hold> hold = Find(lease)) WriteTerms(lease, hold->ledger);
}

SharedFuture<> Holds::Sync(const LeaseRecord& lease) {
  std::vector<std::shared_ptr<Agent>> agents;
  for (const ProcessKey& member : lease.members) {
    if (const auto agent = agents_->Find(member); agent && agent->has_gate())
      agents.push_back(agent);
  }
  return Spawn(*loop_, [this, agents]() -> Async<> {
    const auto ask = [](const std::shared_ptr<Agent>& agent) {
      return agent->Ask<void>("", wire::SyncLeasesT(), kNoDeadline);
    };
    // One that is stopped catches up when it runs again.
    co_await Gather<void>(*loop_, agents, ask, Clock::now() + Agent::kTimeout);
    co_return Result<>();
  });
}

SharedFuture<> Holds::Close(const std::string& gpu, std::shared_ptr<Hold> hold) {
  return closers_.try_emplace(gpu, *loop_).first->second.Run([hold = std::move(hold)]() mutable {
    hold.reset();
    return Result<>();
  });
}

SharedFuture<> Holds::Release(const LeaseRecord& lease) {
  auto released = holds_.extract(KeyOf(lease));
  // Even without a hold it takes its place in the line, behind a release that is under way.
  const auto line = closers_.find(lease.gpu);
  if (released.empty() && (line == closers_.end() || line->second.idle())) {
    const SharedFuture<> nothing;
    nothing.Resolve({});
    return nothing;
  }
  if (released.empty()) return Close(lease.gpu, nullptr);
  // This much reaches an agent that has no connection.
  Ledger::Data& data = released.mapped()->ledger.data();
  data.may_hold = false;
  data.limit_bytes = kNoLimit;
  data.size_bytes = 0;
  const SharedFuture<> closed = Close(lease.gpu, std::move(released.mapped()));
  return Spawn(*loop_, [this, closed, synced = Sync(lease)]() -> Async<> {
    const Result<> agents = co_await synced.Wait(kNoDeadline);
    const Result<> own = co_await closed.Wait(kNoDeadline);
    release_listeners_.Notify();
    co_return agents ? own : agents;
  });
}

void Holds::Discard(std::vector<OwnedFile> files) {
  if (!files.empty()) strays_.Post([files = std::move(files)] {});
}

void Holds::SetBooking(const std::string& gpu, Booking booking) {
  if (booking.is_empty() && bookings_.erase(gpu) == 0) return;
  if (!booking.is_empty()) bookings_[gpu] = booking;
  if (board_) board_->Set(gpu, booking);
}

void Holds::AddBooked(const std::string& gpu, uint64_t bytes) {
  Booking booking = bookings_[gpu];
  booking.booked_bytes = SaturatingAdd(booking.booked_bytes, bytes);
  SetBooking(gpu, booking);
}

void Holds::StopIdleWorkers() {
  std::erase_if(workers_, [](const auto& entry) {
    if (Clock::now() < entry.second.idle_since + kWorkerIdleTimeout) return false;
    entry.second.worker->Stop({});
    return true;
  });
  std::erase_if(closers_, [this](const auto& entry) {
    return entry.second.idle() && !workers_.contains(entry.first);
  });
}

}  // namespace gpukeeper
