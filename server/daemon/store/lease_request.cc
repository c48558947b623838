#include <sys/random.h>

#include <array>
#include <chrono>
#include <string>

#include "absl/strings/str_join.h"
#include "server/daemon/store/record_types.h"

namespace gpukeeper {

std::string LeaseRequest::Fingerprint() const {
  std::string text = std::format(
      "{} {} {} {} {} {} {} {:d}", batch_id, ids.size(), absl::StrJoin(devices, ","), size_bytes,
      ttl.count(), holder.process ? holder.process->Format() : "", holder.JobKey(), may_reclaim);
  for (const ProcessKey& process : may_suspend) text += " " + process.Format();
  if (limit_bytes != size_bytes) text += std::format(" limit {}", limit_bytes);
  if (priority != 0) text += std::format(" priority {}", priority);
  if (spread) text += " spread";
  // A repeat returns the token, which no other user may see.
  if (by_user) text += " by " + owner.Key();
  return text;
}

Result<std::vector<std::string>> LeaseRequest::NewTokens() const {
  if (!token.empty()) return std::vector(1, token);
  std::vector<std::string> tokens(ids.size());
  for (std::string& made : tokens) {
    std::array<uint64_t, 2> secret{};
    if (getentropy(secret.data(), sizeof secret) != 0) return FailWithErrno("make a lease's token");
    made = std::format("{:016x}{:016x}", secret[0], secret[1]);
  }
  return tokens;
}

LeaseRecord LeaseRequest::Draft(const std::string& id, const std::string& token,
                                WallTime now) const {
  return LeaseRecord{.id = id,
                     .size_bytes = size_bytes,
                     .limit_bytes = limit_bytes,
                     .ttl = ttl,
                     .holder = holder,
                     .token = token,
                     .batch_id = batch_id,
                     .request = Fingerprint(),
                     .create_time = now,
                     .owner = owner,
                     .by_user = by_user,
                     .priority = priority,
                     .holder_allows_suspend = holder_allows_suspend,
                     .tentative = true};
}

}  // namespace gpukeeper
