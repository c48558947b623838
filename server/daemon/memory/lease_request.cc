#include "server/daemon/memory/lease_request.h"

#include <sys/random.h>

#include <array>
#include <chrono>
#include <string>

#include "absl/strings/str_join.h"

namespace gpukeeper {

std::string LeaseRequest::Fingerprint() const {
  std::string text = std::format(
      "{} {} {} {} {} {} {} {:d}", batch_id, ids.size(), absl::StrJoin(devices, ","), size_bytes,
      ttl.count(), holder.process ? holder.process->Format() : "", holder.pod_uid, may_reclaim);
  for (const ProcessKey& process : may_suspend) text += " " + process.Format();
  if (limit_bytes != size_bytes) text += std::format(" limit {}", limit_bytes);
  return text;
}

Result<LeaseRecord> LeaseRequest::Draft(const std::string& id, WallTime now) const {
  std::array<uint64_t, 2> secret{};
  if (getentropy(secret.data(), sizeof secret) != 0) return FailWithErrno("make a lease's token");
  return LeaseRecord{.id = id,
                     .size_bytes = size_bytes,
                     .limit_bytes = limit_bytes,
                     .ttl = ttl,
                     .holder = holder,
                     .token = std::format("{:016x}{:016x}", secret[0], secret[1]),
                     .batch_id = batch_id,
                     .request = Fingerprint(),
                     .create_time = now,
                     .tentative = true};
}

}  // namespace gpukeeper
