#ifndef GPUKEEPER_SERVER_DAEMON_LEASES_LEASE_BOOK_H_
#define GPUKEEPER_SERVER_DAEMON_LEASES_LEASE_BOOK_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "server/daemon/leases/holds.h"

namespace gpukeeper {

// Every change to what a lease shows, with all that must go with it: its hold, its TTL, its event,
// and the return of what it suspended. A lease is given as a copy, which may be stale: nothing
// happens to one that has ended, nor to a later one of the same id.
class LeaseBook {
 public:
  static constexpr size_t kMaxMembers = 256;

  // Leases from the last run count as renewed, and are marked as having lost their holds.
  explicit LeaseBook(const Facilities& node);

  // Null if it has ended.
  const LeaseRecord* Current(const LeaseRecord& lease) const;
  // Fails with kNotFound, also for a tentative one.
  Result<LeaseRecord> Find(const std::string& id) const;
  Clock::time_point ExpiryOf(const LeaseRecord& lease) const;

  void Add(const LeaseRecord& lease);
  void Change(const LeaseRecord& lease, const std::function<void(LeaseRecord&)>& change);
  void Renew(const LeaseRecord& lease);
  void AddMember(const LeaseRecord& lease, const ProcessKey& process);

  // With the GPU's turn. Takes no hold for a lease whose holder is already there.
  Async<> Hold(LeaseRecord lease, uint64_t free_bytes);

  // These three take effect at once, and are resolved when the held memory is free.
  // Only a HELD lease becomes CLAIMED.
  Promise<> Claim(const LeaseRecord& lease);
  // A tentative lease leaves no trace.
  Promise<> Fail(const LeaseRecord& lease, const Error& error);
  // `how` is as in "has expired".
  Promise<> End(const LeaseRecord& lease, std::string_view how);

  void AnnounceExcess(const LeaseRecord& lease, uint64_t used_bytes) const;

  Holds& holds() { return holds_; }
  // Rung when a lease is added or changed.
  Bell& bell() { return bell_; }

 private:
  Promise<> Release(const LeaseRecord& lease);
  void Announce(NodeEvent::Kind kind, LeaseRecord lease, std::string_view what) const;

  const Facilities* node_;
  Holds holds_;
  // These two by token. A hold that is being taken must be waited for, and released then.
  std::map<std::string, Clock::time_point> renewals_;
  std::map<std::string, Promise<>> taking_;
  Bell bell_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_LEASES_LEASE_BOOK_H_
