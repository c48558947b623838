#ifndef GPUKEEPER_SERVER_DAEMON_JOBS_USER_DIRECTORY_H_
#define GPUKEEPER_SERVER_DAEMON_JOBS_USER_DIRECTORY_H_

#include <sys/types.h>

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "server/daemon/runtime/blocking_thread.h"
#include "server/daemon/runtime/single_flight.h"
#include "server/daemon/store/record_types.h"

namespace gpukeeper {

struct UnixUser {
  // Its name is the id if it has no other.
  Owner owner;
  std::set<std::string> groups;
};

// The names and groups of Unix users, as NSS gives them. That may wait for a server, so it is asked
// off the loop, and its answers are kept.
class UserDirectory {
 public:
  explicit UserDirectory(Loop& loop) : thread_(loop), lookups_(loop) {}

  // It blocks.
  static Result<UnixUser> Read(uid_t user_id);

  // Makes sure that Find knows the user. It waits only the first time, and afterwards renews an old
  // answer in the background.
  Async<> LookUp(uid_t user_id);
  // Without a name or groups if no lookup has succeeded. Thread-safe.
  UnixUser Find(uid_t user_id) const;

 private:
  BlockingThread thread_;
  SingleFlight<void, uid_t> lookups_;
  std::map<uid_t, Clock::time_point> asked_;
  // Guards `users_`, which only the loop changes.
  mutable std::mutex mutex_;
  std::map<uid_t, UnixUser> users_;
};

}  // namespace gpukeeper

#endif  // GPUKEEPER_SERVER_DAEMON_JOBS_USER_DIRECTORY_H_
