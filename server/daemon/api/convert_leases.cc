#include "server/daemon/api/convert_leases.h"

#include <algorithm>
#include <chrono>
#include <string>

#include "common/limits.h"
#include "server/daemon/api/convert.h"
#include "server/daemon/api/convert_processes.h"
#include "server/daemon/api/names.h"

namespace gpukeeper {
namespace {

constexpr int kMaxToSuspend = 64;
// More than any device has, and far from where sums overflow.
constexpr uint64_t kLargestLease = uint64_t{1} << 50;

Result<> CheckLeaseBytes(std::string_view field, uint64_t bytes) {
  if (bytes > 0 && bytes <= kLargestLease) return {};
  return Fail(Reason::kInvalidArgument, "{} must be from 1 to {}, but is {}.", field, kLargestLease,
              bytes);
}

}  // namespace

Result<LeaseResizer::Request> FromProto(const LeaseRecord& lease,
                                        const v1::UpdateLeaseRequest& request) {
  LeaseResizer::Request resize{lease};
  if (request.has_size_bytes()) {
    GK_TRY(CheckLeaseBytes("size_bytes", request.size_bytes()));
    resize.size_bytes = request.size_bytes();
  }
  if (request.has_limit_bytes()) {
    if (request.limit_bytes() != kNoLimit)
      GK_TRY(CheckLeaseBytes("limit_bytes", request.limit_bytes()));
    resize.limit_bytes = request.limit_bytes();
  }
  if (resize.size_bytes || resize.limit_bytes || !request.holder_process().empty()) return resize;
  return Fail(Reason::kInvalidArgument, "Give size_bytes, limit_bytes or holder_process.");
}

v1::Lease ToProto(const LeaseRecord& lease) {
  v1::Lease out;
  out.set_name(FormatName(kLeaseForm, {lease.id}));
  out.set_state(Numbered(lease.state, v1::Lease::State_MAX));
  if (!lease.gpu.empty()) out.set_device(FormatName(kDeviceForm, {lease.gpu}));
  out.set_owner(lease.owner.name);
  out.set_priority(lease.priority);
  out.set_size_bytes(lease.size_bytes);
  out.set_limit_bytes(lease.limit_bytes);
  out.set_lent_bytes(lease.lent_bytes);
  *out.mutable_ttl() = ToProto(lease.ttl);
  if (lease.holder.process) out.mutable_holder()->set_process(NameOf(*lease.holder.process));
  if (!lease.holder.pod_uid.empty()) out.mutable_holder()->set_pod_uid(lease.holder.pod_uid);
  out.set_slurm_job_id(lease.holder.slurm_job_id);
  *out.mutable_create_time() = ToProto(lease.create_time);
  for (const ProcessKey& member : lease.members) out.add_processes(NameOf(member));
  out.set_batch_id(lease.batch_id);
  for (const RoomStep& step : lease.room_steps) {
    v1::RoomStep& shown = *out.add_room_steps();
    shown.set_kind(Numbered(step.kind, v1::RoomStep::Kind_MAX));
    if (step.process.pid != 0) shown.set_process(NameOf(step.process));
    shown.set_freed_bytes(step.freed_bytes);
  }
  if (lease.error) *out.mutable_error() = ToProto(*lease.error);
  return out;
}

Result<Holder> FromProto(const v1::Holder& holder) {
  const std::string& uid = holder.pod_uid();
  if ((!uid.empty() && uid.size() != 32 && uid.size() != 36) ||
      uid.find_first_not_of("0123456789abcdef-") != std::string::npos) {
    return Fail(Reason::kInvalidArgument, "holder.pod_uid must be a pod's metadata.uid, but is {}.",
                Quoted(uid));
  }
  Holder out{.pod_uid = uid};
  if (!holder.process().empty()) {
    GK_ASSIGN(out.process, ParseProcess("holder.process", holder.process()));
  }
  return out;
}

Result<LeaseRequest> FromProto(const v1::Lease& lease,
                               const google::protobuf::RepeatedPtrField<std::string>& may_suspend) {
  GK_TRY(CheckLeaseBytes("lease.size_bytes", lease.size_bytes()));
  const uint64_t limit_bytes = lease.has_limit_bytes() ? lease.limit_bytes() : lease.size_bytes();
  if (limit_bytes != kNoLimit) GK_TRY(CheckLeaseBytes("lease.limit_bytes", limit_bytes));
  GK_TRY(CheckLimit(lease.size_bytes(), limit_bytes));
  if (may_suspend.size() > kMaxToSuspend)
    return Fail(Reason::kInvalidArgument, "may_suspend takes {} names at most.", kMaxToSuspend);
  if (lease.priority() < -kMaxPriority || lease.priority() > kMaxPriority)
    return Fail(Reason::kInvalidArgument, "lease.priority must be from -{0} to {0}, but is {1}.",
                kMaxPriority, lease.priority());
  LeaseRequest request{.size_bytes = lease.size_bytes(),
                       .limit_bytes = limit_bytes,
                       .ttl = std::chrono::seconds(60),
                       .priority = lease.priority()};
  if (lease.has_ttl()) {
    GK_ASSIGN(request.ttl, DurationWithin("lease.ttl", lease.ttl(), std::chrono::seconds(1),
                                          std::chrono::hours(24)));
  }
  GK_ASSIGN(request.holder, FromProto(lease.holder()));
  request.holder.slurm_job_id = lease.slurm_job_id();
  if (lease.slurm_job_id() != 0 && !request.holder.pod_uid.empty())
    return Fail(Reason::kInvalidArgument, "Give lease.slurm_job_id or holder.pod_uid, not both.");
  for (const std::string& name : may_suspend) {
    GK_ASSIGN(const ProcessKey process, ParseExactProcess("may_suspend", name));
    if (!std::ranges::contains(request.may_suspend, process))
      request.may_suspend.push_back(process);
  }
  return request;
}

}  // namespace gpukeeper
