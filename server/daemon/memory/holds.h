#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_HOLDS_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_HOLDS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "core/gate/booking_board.h"
#include "core/gate/ledger.h"
#include "server/daemon/jobs/agents.h"
#include "server/daemon/runtime/async_mutex.h"
#include "server/daemon/runtime/blocking_thread.h"
#include "server/daemon/runtime/listeners.h"
#include "server/daemon/store/record_types.h"
#include "server/daemon/workers/launcher.h"

namespace gpukeeper {

// Device memory that is kept for a lease, and its accounts.
struct Hold {
  // Whether the holder's agents can take it over. Otherwise it must be released for them.
  bool is_in_pieces() const { return file && ledger.is_in_pieces(); }

  Ledger ledger;
  // A descriptor, which needs no context and outlasts the worker that made it.
  std::optional<OwnedFile> file;
};

// Names a lease's hold. Unlike its id it is never reused, and unlike its token it is no secret.
std::string KeyOf(const LeaseRecord& lease);

// The lease that stands for a restore's hold. It is in no table.
LeaseRecord LeaseForRestore(const SuspensionRecord& suspension);

// The daemon's part in holds. It makes them, shares them with the holders' agents, and keeps them
// while no process of the holder runs. It also tells agents what is promised but not held.
class Holds {
 public:
  Holds(Loop& loop, Launcher& launcher, const Agents& agents)
      : loop_(&loop), launcher_(&launcher), agents_(&agents), strays_(loop) {}

  // Null if it has none.
  std::shared_ptr<const Hold> Find(const LeaseRecord& lease) const;
  // After a restart: whether its processes may keep a hold that none has offered back yet.
  bool AwaitsAgent(const LeaseRecord& lease) const;
  // Holds what it can of what a lease does not use, and returns all that is then held. The driver
  // keeps the last few MiB. A hold that is there already is changed.
  Async<uint64_t> Take(LeaseRecord lease, uint64_t free_bytes);
  // For a holder's agent to fill. On a full GPU the result has only a ledger.
  Async<> MakeEmpty(LeaseRecord lease);
  // One that an earlier daemon has made.
  void Adopt(const LeaseRecord& lease, Hold hold);
  // Writes the lease's size and limit into its ledger.
  void Publish(const LeaseRecord& lease) const;
  // Has the agents of its members catch up. Resolved when they have, or have failed to.
  SharedFuture<> Sync(const LeaseRecord& lease);
  // Resolved once the memory is free, or at once if the lease has no hold.
  SharedFuture<> Release(const LeaseRecord& lease);
  // Closes descriptors of any kind, off the loop.
  void Discard(std::vector<OwnedFile> files);

  // Told when the memory of a hold has become free.
  Listeners& release_listeners() { return release_listeners_; }

  const Result<BookingBoard>& board() const { return board_; }
  // By GPU, where it is not empty.
  const std::map<std::string, Booking>& bookings() const { return bookings_; }
  void SetBooking(const std::string& gpu, Booking booking);
  void AddBooked(const std::string& gpu, uint64_t bytes);

  // Workers stay a while, since starting one costs a hundred times what a hold does.
  void StopIdleWorkers();
  bool has_workers() const { return !workers_.empty(); }

 private:
  struct HoldWorker {
    std::shared_ptr<Worker> worker;
    Clock::time_point idle_since;
  };

  // The caller holds the GPU's mutex. Gives a hold without a file one.
  Async<> AskWorker(std::string gpu, Hold& hold, uint64_t most_bytes);
  SharedFuture<> Close(const std::string& gpu, std::shared_ptr<Hold> hold);

  Loop* loop_;
  Launcher* launcher_;
  const Agents* agents_;
  // These three by GPU. A worker takes one call's descriptors at a time, and closing a hold takes
  // the driver a while.
  std::map<std::string, HoldWorker> workers_;
  std::map<std::string, AsyncMutex> worker_mutexes_;
  std::map<std::string, BlockingThread> closers_;
  BlockingThread strays_;
  // By KeyOf.
  std::map<std::string, std::shared_ptr<Hold>> holds_;
  Result<BookingBoard> board_ = BookingBoard::Create();
  std::map<std::string, Booking> bookings_;
  Listeners release_listeners_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_HOLDS_H_
