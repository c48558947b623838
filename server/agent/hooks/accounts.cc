#include "server/agent/hooks/accounts.h"

#include <array>
#include <chrono>
#include <ranges>

#include "core/wire/file_passing.h"
#include "server/agent/hooks/sharing.h"
#include "server/agent/quiet_thread.h"

namespace gpukeeper::agent {
namespace {

// How often the thread looks for a lease's processes that have ended, and for memory that came
// back.
constexpr std::chrono::milliseconds kSettlePeriod{200};
constexpr std::chrono::milliseconds kQuietBeforeSettling{10};

// 0 ends the list.
std::array<std::atomic<int>, 2 * wire::kMaxJoinedLeases + 2> files_to_close;

}  // namespace

Accounts& Accounts::Get() {
  static Accounts& accounts = *new Accounts;
  return accounts;
}

std::pair<const std::string, GpuAccount>* Accounts::Find(uint32_t client, uint32_t handle) {
  for (auto& gpu : gpus) {
    if (gpu.second.Find(client, handle) != nullptr) return &gpu;
  }
  return nullptr;
}

void Accounts::Report() {
  bool has_strayed = false;
  for (const GpuAccount& account : gpus | std::views::values)
    has_strayed |= account.leases().empty() && account.used_bytes() > 0;
  for (const GpuAccount& account : gpus | std::views::values) {
    for (const LeaseShare& lease : account.leases()) {
      lease.member().has_strayed = has_strayed;
      lease.member().has_managed_memory = has_managed_memory;
      lease.member().shares_memory = HowMemoryIsShared() != nullptr;
    }
  }
}

void Accounts::Settle() {
  requests_ = 0;
  Report();
  for (GpuAccount& account : gpus | std::views::values) {
    // The daemon that would begin the restore has ended.
    if (!account.leases().empty() && account.leases().front().files().is_for_restore &&
        account.used_bytes() == 0 && !(board && board->HasDaemon())) {
      BeforeFilesChange();
      account.EndRestore(/*is_running=*/false);
      OnFilesChanged();
    }
    account.Settle();
  }
}

void Accounts::SettleSoon() {
  if (has_leases && requests_++ == 0) wakeup_.notify_one();
}

void Accounts::BeforeFilesChange() { files_to_close[0] = 0; }

void Accounts::OnFilesChanged() {
  size_t count = 0;
  for (const GpuAccount& account : gpus | std::views::values) {
    for (const LeaseShare& lease : account.leases()) {
      files_to_close.at(count++) = lease.ledger().file().descriptor();
      if (lease.files().hold) files_to_close.at(count++) = lease.files().hold->descriptor;
    }
  }
  has_leases = count > 0;
  if (board) files_to_close.at(count++) = board->descriptor();
  files_to_close.at(count) = 0;
  if (has_leases && !has_thread_) has_thread_ = StartQuietThread([this] { KeepHolds(); });
  wakeup_.notify_one();
}

void Accounts::CloseFilesInChild() {
  for (std::atomic<int>& file : files_to_close) {
    if (file == 0) break;
    close(file.exchange(0));
  }
}

void Accounts::KeepHolds() {
  std::unique_lock lock(mutex);
  while (true) {
    wakeup_.wait(lock, [this] { return has_leases.load(); });
    wakeup_.wait_for(lock, kSettlePeriod, [this] { return requests_ > 0; });
    const auto latest = std::chrono::steady_clock::now() + kSettlePeriod;
    for (uint64_t seen = 0; seen != requests_ && std::chrono::steady_clock::now() < latest;) {
      seen = requests_;
      wakeup_.wait_for(lock, kQuietBeforeSettling);
    }
    Settle();
  }
}

}  // namespace gpukeeper::agent
