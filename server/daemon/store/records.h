#ifndef GPUKEEPER_SERVER_DAEMON_STORE_RECORDS_H_
#define GPUKEEPER_SERVER_DAEMON_STORE_RECORDS_H_

#include <functional>
#include <memory>

#include "server/daemon/runtime/blocking_thread.h"
#include "server/daemon/runtime/event.h"
#include "server/daemon/runtime/listeners.h"
#include "server/daemon/store/state_file.h"

namespace gpukeeper {

// The node's lasting state. A change holds at once, and is written behind, so that a slow or full
// disk never keeps a bad GPU schedulable.
class Records {
 public:
  Records(Loop& loop, StateFile store);

  // Never ends. Writes what has changed, and tries again every second while that fails. With
  // nothing to write, it checks every few seconds that the file is still there.
  Async<> Run();
  // Fails while changes cannot be saved.
  Result<> status() const;

  const NodeRecord& node() const { return node_; }
  // An empty one if there is none.
  const DeviceRecord& device(const std::string& uuid) const;
  void Change(const std::function<void(NodeRecord&)>& change);
  const Journal& journal() const { return journal_; }
  // These four point into it, until that entry is erased. Null if there is none.
  const LeaseRecord* lease(const std::string& id) const;
  const SuspensionRecord* suspension(const ProcessKey& process) const;
  // By any of its ids.
  const QueuedRequest* queued(const std::string& id) const;
  // Oldest first. An empty `gpu` is all of them.
  std::vector<const LeaseRecord*> LeasesOn(const std::string& gpu) const;
  // Changes made without a co_await between them reach the disk together.
  void Put(const LeaseRecord& lease);
  void Put(const SuspensionRecord& suspension);
  void Put(const QueuedRequest& queued);
  void EraseQueued(const std::string& first_id);
  void EraseLease(const std::string& id);
  void EraseSuspension(const ProcessKey& process);

  // Resolved when every change so far is on the disk, or has failed to get there.
  SharedFuture<> Saved();
  // Told of changes to node().
  Listeners& listeners() { return listeners_; }
  // Told of changes to journal(), in the middle of the work that makes them.
  Listeners& journal_listeners() { return journal_listeners_; }

 private:
  void WriteSoon();

  NodeRecord node_;
  Journal journal_;
  std::shared_ptr<StateFile> store_;
  BlockingThread thread_;
  Listeners listeners_;
  Listeners journal_listeners_;
  Wakeup wakeup_;
  Result<> last_result_;
  bool unsaved_ = false;
  bool node_unsaved_ = false;
  JournalChanges unsaved_entries_;
  SharedFuture<> last_write_;
  SharedFuture<> next_write_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_STORE_RECORDS_H_
