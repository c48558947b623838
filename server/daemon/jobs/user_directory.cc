#include "server/daemon/jobs/user_directory.h"

#include <grp.h>
#include <pwd.h>

#include <cerrno>
#include <climits>
#include <vector>

#include "core/base/bytes.h"

namespace gpukeeper {
namespace {

constexpr std::chrono::seconds kLookupTimeout{5};
constexpr std::chrono::seconds kUserLifetime{30};

UnixUser Unnamed(uid_t user_id) { return {{std::to_string(user_id), user_id}}; }

}  // namespace

Result<UnixUser> UserDirectory::Read(uid_t user_id) {
  // A group's entry lists all of its members.
  std::vector<char> buffer(kMiB);
  passwd entry{};
  passwd* found = nullptr;
  errno = getpwuid_r(user_id, &entry, buffer.data(), buffer.size(), &found);
  if (errno != 0 && errno != ENOENT) return FailWithErrno(std::format("look up user {}", user_id));
  if (found == nullptr) return Unnamed(user_id);
  UnixUser user{{Printable(entry.pw_name, LOGIN_NAME_MAX), user_id}};
  int count = NGROUPS_MAX;
  std::vector<gid_t> ids(count);
  if (getgrouplist(entry.pw_name, entry.pw_gid, ids.data(), &count) >= 0) ids.resize(count);
  for (const gid_t id : std::set(ids.begin(), ids.end())) {
    group its{};
    group* named = nullptr;
    getgrgid_r(id, &its, buffer.data(), buffer.size(), &named);
    user.groups.insert(std::to_string(id));
    if (named != nullptr) user.groups.insert(its.gr_name);
  }
  return user;
}

Async<> UserDirectory::LookUp(uid_t user_id) {
  const bool is_known = users_.contains(user_id);
  if (is_known && Clock::now() < asked_[user_id] + kUserLifetime) co_return Result<>();
  asked_[user_id] = Clock::now();
  const SharedFuture<> lookup = lookups_.Join(user_id, [this, user_id]() -> Async<> {
    GK_CO_ASSIGN(UnixUser user,
                 co_await thread_.RunWithin(kLookupTimeout, std::bind_front(Read, user_id)));
    const std::scoped_lock lock(mutex_);
    users_[user_id] = std::move(user);
    co_return Result<>();
  });
  if (is_known) co_return Result<>();
  const Result<> answered = co_await lookup.Wait(kNoDeadline);
  if (answered) co_return answered;
  co_return Fail(Reason::kBusy, "The machine's user database does not answer for user {}.",
                 user_id);
}

UnixUser UserDirectory::Find(uid_t user_id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = users_.find(user_id);
  return found == users_.end() ? Unnamed(user_id) : found->second;
}

}  // namespace gpukeeper
