#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_WAIT_TABLE_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_WAIT_TABLE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/base/owned_file.h"
#include "core/wire/frame.h"
#include "server/daemon/jobs/agents.h"
#include "server/daemon/jobs/proc_reader.h"
#include "server/daemon/jobs/suspension_table.h"
#include "server/daemon/memory/holds.h"
#include "server/daemon/memory/lending_notice.h"
#include "server/daemon/memory/lending_plan.h"
#include "server/daemon/runtime/event.h"

namespace gpukeeper {

// Agents' requests for room, for as long as their CUDA calls wait. WaitScheduler serves them.
class WaitTable {
 public:
  static constexpr size_t kMaxPerProcess = 4;

  struct Entry {
    bool wakes() const { return wait.demand.kind == Demand::Kind::kWake; }

    // The scheduler adds the demand's priority and can_sleep at each decision.
    RoomWait wait;
    std::string gpu;
    std::optional<uid_t> user_id;
    // Its agent's word that nothing in it stands against a suspension.
    bool is_suspendable = false;
    // All that it waits for, and why. The reason is empty until it is queued.
    uint64_t size_bytes = 0;
    std::string reason;
    // As by Ctrl-Z. It then keeps no memory from leases.
    bool is_stopped = false;
    // After a try that failed.
    Clock::time_point next_try;
    // For a sleeper, the start of the suspension that it is to be woken from.
    WallTime suspended_at;
    wire::RoomState state = wire::RoomState::Pending;
    OwnedFile socket{{-1}, {}};
    // Set once the agent has withdrawn it.
    Event withdrawn;
  };

  WaitTable(Loop& loop, const Records& records, const Inventory& inventory, ProcReader& proc,
            const Agents& agents, SuspensionTable& suspensions, Holds& holds,
            OnLendingNotice on_notice)
      : loop_(&loop),
        records_(&records),
        inventory_(&inventory),
        proc_(&proc),
        agents_(&agents),
        suspensions_(&suspensions),
        holds_(&holds),
        on_notice_(std::move(on_notice)) {}

  // Takes a request that has come from `pid`, with its socket for news.
  Async<> Add(pid_t pid, wire::AskForRoomT ask, std::vector<OwnedFile>& files);

  // Whether it is an allocation without an answer, or a sleeper that is ready to be woken.
  bool IsOpen(const Entry& entry) const;
  // The open ones, by priority and then oldest first. An empty `gpu` is all of them.
  std::vector<std::shared_ptr<Entry>> List(const std::string& gpu) const;
  // The same, without those that have only just come.
  std::vector<std::shared_ptr<Entry>> ListQueued(const std::string& gpu) const;
  bool empty() const { return entries_.empty(); }
  bool IsAllocating(const ProcessKey& process) const;
  // By GPU, what those wait for that are ahead of a lease with this priority and age.
  std::map<std::string, uint64_t> BytesAhead(int32_t priority, WallTime create_time) const;

  void KeepWaiting(Entry& entry, std::string reason);
  static void Answer(Entry& entry, wire::RoomState state);
  // An allocation fails, and a sleeper stays suspended until it is resumed.
  Result<> Cancel(const ProcessKey& process, bool dry_run);

  // Told of each new request.
  Listeners& listeners() { return listeners_; }

 private:
  // Fills in all but the socket. Fails for a request that is to be refused.
  Async<> Describe(pid_t pid, wire::AskForRoomT ask, Entry& entry);
  Async<> SendNewsUntilWithdrawn(std::shared_ptr<Entry> entry);

  Loop* loop_;
  const Records* records_;
  const Inventory* inventory_;
  ProcReader* proc_;
  const Agents* agents_;
  SuspensionTable* suspensions_;
  Holds* holds_;
  OnLendingNotice on_notice_;
  Clock::time_point start_time_ = Clock::now();
  uint64_t start_ticks_ = ProcReader::TicksNow();
  std::multimap<ProcessKey, std::shared_ptr<Entry>> entries_;
  uint64_t last_id_ = 0;
  Listeners listeners_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_WAIT_TABLE_H_
