#ifndef GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_TABLE_H_
#define GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_TABLE_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "core/gate/limit_notes.h"
#include "server/daemon/gpu/inventory.h"
#include "server/daemon/jobs/suspension_table.h"
#include "server/daemon/memory/holds.h"
#include "server/daemon/memory/lease_notice.h"
#include "server/daemon/runtime/async.h"

namespace gpukeeper {

// Whether all of its processes are suspended, so that it reserves nothing.
bool IsHolderSuspended(const LeaseRecord& lease, const Records& records);

// Makes every change to what a lease shows, with all that must go with it: its hold, its TTL, its
// event, and the return of what it suspended. A lease is given as a copy, which may be stale:
// nothing happens to one that has ended, nor to a later one of the same id.
class LeaseTable {
 public:
  static constexpr size_t kMaxMembers = 256;

  // Leases from the last run count as renewed, and are marked as having lost their holds.
  LeaseTable(const TimeSource& time, Records& records, const Inventory& inventory, Holds& holds,
             SuspensionTable& suspensions, std::function<void(const LeaseNotice&)> on_notice);

  // From now on, leaves each lease's limit for jobs that start while no daemon runs.
  Result<> LeaveNotesBeside(const std::filesystem::path& agent_socket);

  // Null if it has ended.
  const LeaseRecord* Current(const LeaseRecord& lease) const;
  // Fails with kNotFound, also for a tentative one.
  Result<LeaseRecord> Find(const std::string& id) const;
  // The same, and also if its id is now a later lease's.
  Result<LeaseRecord> FindSame(const LeaseRecord& lease) const;
  Clock::time_point ExpiryOf(const LeaseRecord& lease) const;
  // Its last renewal, or when one of its processes was last seen alive.
  Clock::time_point LastUseOf(const LeaseRecord& lease) const;
  // For one without members: since when it has had none.
  Clock::time_point VacantSince(const LeaseRecord& lease) const;

  void Add(const LeaseRecord& lease);
  void Change(const LeaseRecord& lease, const std::function<void(LeaseRecord&)>& change);
  void Renew(const LeaseRecord& lease);
  void NoteInUse(const LeaseRecord& lease) { last_uses_[lease.token] = time_->Now(); }
  // A process that has once shown a gate keeps it.
  void AddMember(const LeaseRecord& lease, const ProcessKey& process, bool has_gate);

  // The caller holds the GPU's lock. Takes no hold for a lease whose holder is already there.
  Async<> Hold(LeaseRecord lease, uint64_t free_bytes);

  // These three take effect at once, and are resolved when the held memory is free.
  // Only a HELD lease becomes CLAIMED. Its hold stays if all of its processes have a gate.
  SharedFuture<> Claim(const LeaseRecord& lease);
  // A tentative lease leaves no trace.
  SharedFuture<> Fail(const LeaseRecord& lease, const Error& error);
  // `how` is as in "has expired".
  SharedFuture<> End(const LeaseRecord& lease, std::string_view how);

  // Raises an event if the gate has refused allocations since the last. Returns whether it did.
  bool AnnounceRefusals(const LeaseRecord& lease);
  // `what` follows the lease's name in a sentence.
  void Announce(LeaseRecord lease, std::string_view what,
                LeaseNotice::Kind kind = LeaseNotice::Kind::kChanged) const;

  // Notified when a lease is added or changed.
  Wakeup& wakeup() { return wakeup_; }

 private:
  SharedFuture<> Release(const LeaseRecord& lease);
  bool KeepsHold(const LeaseRecord& lease) const;
  void WriteNote(const LeaseRecord& lease);

  const TimeSource* time_;
  Records* records_;
  const Inventory* inventory_;
  Holds* holds_;
  SuspensionTable* suspensions_;
  std::function<void(const LeaseNotice&)> on_notice_;
  // These four by token. A hold that is being taken must be waited for, and released then.
  std::map<std::string, Clock::time_point> renewals_;
  std::map<std::string, Clock::time_point> last_uses_;
  std::map<std::string, Clock::time_point> vacancies_;
  std::map<std::string, SharedFuture<>> taking_;
  LimitNotes notes_;
  Wakeup wakeup_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_MEMORY_LEASE_TABLE_H_
