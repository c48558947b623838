#ifndef GPUKEEPER_SERVER_AGENT_HOOKS_ACCOUNTS_H_
#define GPUKEEPER_SERVER_AGENT_HOOKS_ACCOUNTS_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "core/gate/booking_board.h"
#include "server/agent/hooks/gpu_account.h"

namespace gpukeeper::agent {

// The process's accounts on all its GPUs. The gate, the link and a thread of its own work on them.
// Whoever holds the mutex makes no CUDA call, and never waits for room or for the daemon.
struct Accounts {
  // Never destroyed, since the driver makes requests during exit.
  static Accounts& Get();

  // The rest needs this mutex.
  std::mutex mutex;

  // Null for a device that the gate has not seen opened.
  std::pair<const std::string, GpuAccount>* Find(uint32_t client, uint32_t handle);
  Booking BookingOf(const std::string& gpu) const { return board ? board->Read(gpu) : Booking(); }
  // Writes what the daemon is to know of this process into its ledgers.
  void Report();
  void Settle();
  // Has the thread settle the holds once the job's requests pause.
  void SettleSoon();
  // Call these around a change of the leases or the board.
  static void BeforeFilesChange();
  void OnFilesChanged();

  // By UUID.
  std::map<std::string, GpuAccount> gpus;
  std::optional<BookingBoard> board;
  // Where a daemon was last found. Empty before that.
  std::string lease_socket;
  bool has_managed_memory = false;
  // Whether the agent is giving caches back, or estimating them.
  bool is_reclaiming = false;
  // These three may be used without the mutex.
  // Whether the job allows reclaim or suspend.
  std::atomic<bool> may_give = false;
  std::atomic<bool> has_leases = false;
  // Until then an allocation that finds the GPU full waits, since a hold that the process has not
  // been given yet may be the cause.
  std::atomic<std::chrono::steady_clock::time_point> awaits_leases_until;

  // Safe in the child of a fork, which must keep no hold alive.
  static void CloseFilesInChild();

 private:
  [[noreturn]] void KeepHolds();

  std::condition_variable wakeup_;
  bool has_thread_ = false;
  // Since the last Settle.
  uint64_t requests_ = 0;
};

}  // namespace gpukeeper::agent

#endif  // GPUKEEPER_SERVER_AGENT_HOOKS_ACCOUNTS_H_
