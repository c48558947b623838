#include "server/daemon/leases/holds.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <utility>

namespace gpukeeper {
namespace {

constexpr uint64_t kPageBytes = 2 * kMiB;
// The largest hold that an H100 grants is 2.2 MiB below what is free.
constexpr uint64_t kDriversShare = 8 * kMiB;
constexpr std::chrono::seconds kLongestHold{10};
constexpr std::chrono::seconds kLongestIdle{10};

}  // namespace

Async<uint64_t> Holds::Take(LeaseRecord lease, uint64_t free_bytes) {
  const uint64_t bytes =
      std::min(lease.size_bytes + kPageBytes - 1, SaturatingSubtract(free_bytes, kDriversShare)) /
      kPageBytes * kPageBytes;
  if (bytes == 0) co_return bytes;
  const auto known = makers_.find(lease.gpu);
  std::shared_ptr<Worker> worker = known == makers_.end() ? nullptr : known->second.worker;
  if (!worker || worker->end()) {
    GK_CO_ASSIGN(worker, launcher_->Start(lease.gpu));
  }
  makers_[lease.gpu] = {worker, Clock::now() + kLongestHold};
  const Cleanup watchdog = worker->StopAfter(kLongestHold);
  const Result<> made =
      co_await worker->Ask<void>(lease.gpu, wire::HoldT{.bytes = bytes}, kNoDeadline);
  makers_[lease.gpu] = {worker, Clock::now()};
  Result<OwnedFile> file = made.and_then([&] { return worker->TakeFile(); });
  if (!file) {
    // With it goes a descriptor that it may have sent.
    worker->Stop({});
    makers_.erase(lease.gpu);
    co_return std::unexpected(Worker::WithoutCure(file.error()));
  }
  files_.emplace(lease.token, *std::move(file));
  co_return bytes;
}

Promise<> Holds::Release(const LeaseRecord& lease) {
  // Even without a hold it takes its place in the line, behind a release that is under way.
  const auto line = closers_.find(lease.gpu);
  if (!files_.contains(lease.token) && (line == closers_.end() || line->second.idle())) {
    const Promise<> nothing;
    nothing.Resolve({});
    return nothing;
  }
  BlockingThread& closer = closers_.try_emplace(lease.gpu, *loop_).first->second;
  return closer.Run([hold = files_.extract(lease.token)]() mutable {
    hold = {};
    return Result<>();
  });
}

void Holds::StopIdleWorkers() {
  std::erase_if(makers_, [](const auto& entry) {
    if (Clock::now() < entry.second.idle_since + kLongestIdle) return false;
    entry.second.worker->Stop({});
    return true;
  });
  std::erase_if(closers_, [this](const auto& entry) {
    return entry.second.idle() && !makers_.contains(entry.first);
  });
}

}  // namespace gpukeeper
